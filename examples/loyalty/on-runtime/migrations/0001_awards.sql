CREATE TABLE awards (
    -- The runtime's columns.
    order_id uuid PRIMARY KEY,
    state    text NOT NULL,
    book     text NOT NULL,
    due_at   timestamptz,
    -- Ours, for lookups.
    user_id  text NOT NULL,
    points   bigint NOT NULL
);
CREATE INDEX awards_due ON awards (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX awards_by_user ON awards (user_id);

CREATE VIEW balances AS SELECT user_id, sum(points)::bigint AS points FROM awards GROUP BY user_id;
