-- An order's fate is decided in this row and nowhere else.
CREATE TABLE orders (
    order_id      uuid PRIMARY KEY,
    status        text NOT NULL,
    cancel_reason text,
    total_cents   bigint CHECK (total_cents >= 0),
    state         text NOT NULL,
    book          text NOT NULL,
    due_at        timestamptz -- null once the order is settled
) WITH (fillfactor = 50);
CREATE INDEX orders_due ON orders (due_at) WHERE due_at IS NOT NULL;
-- Not on status: every change to an indexed column costs an entry in every index.
CREATE INDEX orders_cancelled ON orders (order_id) WHERE cancel_reason IS NOT NULL;

-- What never changes about an order, kept apart so that its indexes are written once.
CREATE TABLE checkouts (
    idempotency_key text COLLATE "C" PRIMARY KEY,
    fingerprint     uuid NOT NULL, -- of the request
    order_id        uuid NOT NULL,
    user_id         text COLLATE "C" NOT NULL
);
CREATE INDEX checkouts_user ON checkouts (user_id, order_id);

-- A projection of every event. No decision reads it.
CREATE TABLE saga_log (
    id           uuid NOT NULL, -- the event's
    order_id     uuid NOT NULL,
    created_at   timestamptz NOT NULL,
    version      integer NOT NULL,
    attempts     integer,
    causation_id uuid,
    step         text NOT NULL,
    status       text NOT NULL,
    source       text NOT NULL,
    type         text NOT NULL,
    detail       text,
    PRIMARY KEY (order_id, id)
);
