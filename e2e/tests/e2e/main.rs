mod saga;
