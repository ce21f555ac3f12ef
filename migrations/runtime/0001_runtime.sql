-- What every service's database holds beside its own tables.

-- Choices that may not change once there is data, such as the currency.
CREATE TABLE pinned (
    name  text PRIMARY KEY,
    value text NOT NULL
);

-- The events of one transaction. Published rows stay for a while, as the journal.
CREATE TABLE outbox (
    id        uuid PRIMARY KEY, -- version 7, so a range of ids is a span of time
    published boolean NOT NULL DEFAULT false,
    -- Part of Nats-Msg-Id. A replay raises it, so that the broker does not drop the events as duplicates.
    round     integer NOT NULL DEFAULT 0,
    events    text[] NOT NULL
);
CREATE INDEX outbox_unpublished ON outbox (id) WHERE NOT published;

-- What waits for a person. Closed rows stay as the record of who did what.
CREATE TABLE parked (
    id           uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    order_id     uuid NOT NULL, -- nil for a message that names no order
    step         text NOT NULL,
    input        text NOT NULL, -- the event type or 'work' that failed; 'raised' if the rules asked for a person
    cause        text NOT NULL,
    reason       text NOT NULL,
    retrying     boolean NOT NULL, -- an old outage: shown to a person while the retries go on
    message      bytea,
    attempts     integer NOT NULL DEFAULT 1,
    parked_at    timestamptz NOT NULL DEFAULT now(),
    failed_at    timestamptz NOT NULL DEFAULT now(),
    request      text CHECK (request IN ('retry', 'dismiss', 'done_by_hand')), -- until it is carried out
    requests     jsonb NOT NULL DEFAULT '[]', -- every one, with who asked and why
    closed_at    timestamptz,
    outcome      text CHECK (outcome IN ('done', 'dismissed'))
);
CREATE UNIQUE INDEX parked_open ON parked (order_id, step, input) WHERE closed_at IS NULL;
CREATE INDEX parked_requests ON parked (id) WHERE request IS NOT NULL;

-- Undoes a statement that finds a row changed since it was read. The batch is then decided again, under locks.
CREATE FUNCTION lost_race() RETURNS xid LANGUAGE plpgsql AS $$
BEGIN
    RAISE serialization_failure USING MESSAGE = 'a row changed since it was read; kasir will decide again';
END $$;
