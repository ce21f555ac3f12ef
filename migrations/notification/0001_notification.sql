-- One row for each order, with all that was said about it. A row with nothing to deliver is written once.
CREATE TABLE notifications (
    order_id uuid PRIMARY KEY,
    state    text NOT NULL,
    book     text NOT NULL,
    due_at   timestamptz
);
CREATE INDEX notifications_due ON notifications (due_at) WHERE due_at IS NOT NULL;
