-- One payment an order, with its refunds. Every refund is decided under this row's lock.
CREATE TABLE payments (
    order_id       uuid PRIMARY KEY,
    status         text NOT NULL,
    amount_cents   bigint NOT NULL CHECK (amount_cents >= 0),
    refunded_cents bigint NOT NULL CHECK (refunded_cents BETWEEN 0 AND amount_cents),
    owed_cents     bigint NOT NULL DEFAULT 0, -- refunds that have yet to go back
    in_doubt       boolean NOT NULL DEFAULT false, -- pending_reconciliation; an index on status would cost every payment
    reference      text COLLATE "C", -- the gateway's
    created_at     timestamptz NOT NULL, -- when the order was placed
    refunds_at     timestamptz, -- when a refund last changed
    state          text NOT NULL,
    book           text NOT NULL,
    due_at         timestamptz
) WITH (fillfactor = 50);
CREATE INDEX payments_due ON payments (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX payments_open_money ON payments (order_id) WHERE in_doubt OR owed_cents > 0;
CREATE INDEX payments_reference ON payments (reference) WHERE reference IS NOT NULL;
CREATE INDEX payments_refunds ON payments (refunds_at) WHERE refunds_at IS NOT NULL;
