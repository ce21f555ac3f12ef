-- Ids compare as bytes, so the service and the database agree on the order in which rows are locked.

-- A hub without a row charges nothing.
CREATE TABLE hubs (
    hub_id             text COLLATE "C" PRIMARY KEY,
    delivery_fee_cents bigint NOT NULL CHECK (delivery_fee_cents >= 0)
);

-- Slots are never deleted.
CREATE TABLE slots (
    slot_id    text COLLATE "C" PRIMARY KEY,
    hub_id     text COLLATE "C" NOT NULL,
    starts_at  timestamptz NOT NULL,
    ends_at    timestamptz NOT NULL,
    cutoff_at  timestamptz NOT NULL,
    capacity   integer NOT NULL CHECK (capacity >= 0),
    fee_cents  bigint NOT NULL CHECK (fee_cents >= 0),
    booked     integer NOT NULL DEFAULT 0 CHECK (booked >= 0), -- paid or not
    last_limit integer, -- the capacity when a place was last taken
    CHECK (starts_at < ends_at AND cutoff_at <= ends_at)
) WITH (fillfactor = 70);
CREATE INDEX slots_by_start ON slots (hub_id, starts_at, slot_id);

CREATE TABLE holds (
    order_id uuid PRIMARY KEY,
    stage    text NOT NULL,
    state    text NOT NULL,
    book     text NOT NULL,
    due_at   timestamptz
) WITH (fillfactor = 50);
CREATE INDEX holds_due ON holds (due_at) WHERE due_at IS NOT NULL;
