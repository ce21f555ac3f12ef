-- Ids compare as bytes, so the service and the database agree on the order in which rows are locked.

CREATE TABLE products (
    product_id    text COLLATE "C" PRIMARY KEY,
    name          text NOT NULL,
    price_cents   bigint NOT NULL CHECK (price_cents >= 0),
    active        boolean NOT NULL DEFAULT true,
    max_per_order integer CHECK (max_per_order > 0)
);

-- Available is on_hand - reserved - committed. Sold units stay on hand until they are picked, so that a shelf count
-- never brings them back. Products are never deleted; a foreign key would only slow bulk loads.
CREATE TABLE stock (
    hub_id      text COLLATE "C" NOT NULL,
    product_id  text COLLATE "C" NOT NULL,
    on_hand     bigint NOT NULL CHECK (on_hand >= 0),
    reserved    bigint NOT NULL DEFAULT 0 CHECK (reserved >= 0),
    committed   bigint NOT NULL DEFAULT 0 CHECK (committed >= 0),
    -- How far below zero a count left available. The audit calls anything lower an oversale.
    shortfall   bigint NOT NULL DEFAULT 0,
    price_cents bigint CHECK (price_cents >= 0), -- this hub's own price
    PRIMARY KEY (hub_id, product_id)
) WITH (fillfactor = 70);

CREATE TABLE stock_changes (
    id              bigint GENERATED ALWAYS AS IDENTITY,
    hub_id          text COLLATE "C" NOT NULL,
    product_id      text COLLATE "C" NOT NULL,
    kind            text NOT NULL CHECK (kind IN ('count', 'adjustment')),
    delta           bigint NOT NULL,
    on_hand         bigint NOT NULL, -- afterwards
    reason          text,
    idempotency_key text COLLATE "C",
    created_at      timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (hub_id, product_id, id)
);
CREATE UNIQUE INDEX stock_changes_key ON stock_changes (idempotency_key) WHERE idempotency_key IS NOT NULL;

CREATE TABLE holds (
    order_id uuid PRIMARY KEY,
    stage    text NOT NULL,
    state    text NOT NULL,
    book     text NOT NULL,
    due_at   timestamptz
) WITH (fillfactor = 50);
CREATE INDEX holds_due ON holds (due_at) WHERE due_at IS NOT NULL;
