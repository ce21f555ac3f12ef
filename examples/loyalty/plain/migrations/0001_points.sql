-- The events that have had their effect.
CREATE TABLE handled (event_id uuid PRIMARY KEY);

-- What each order earned. Zero if its cancellation came first.
CREATE TABLE earned (order_id uuid PRIMARY KEY, points bigint NOT NULL);

CREATE TABLE balances (user_id text PRIMARY KEY, points bigint NOT NULL);
