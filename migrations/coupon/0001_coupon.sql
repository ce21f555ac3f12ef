-- Codes are stored in capitals and without spaces. They compare as bytes, so the service and the database agree on the
-- order in which rows are locked. Coupons are never deleted.
CREATE TABLE coupons (
    code               text COLLATE "C" PRIMARY KEY,
    basis_points_off   integer CHECK (basis_points_off BETWEEN 1 AND 10000),
    amount_off_cents   bigint CHECK (amount_off_cents > 0),
    max_discount_cents bigint CHECK (max_discount_cents > 0),
    min_subtotal_cents bigint CHECK (min_subtotal_cents >= 0),
    max_uses           integer CHECK (max_uses >= 0),
    max_uses_per_user  integer CHECK (max_uses_per_user > 0),
    starts_at          timestamptz,
    ends_at            timestamptz,
    used               integer NOT NULL DEFAULT 0 CHECK (used >= 0), -- reserved or redeemed
    last_limit         integer, -- max_uses when a use was last taken
    CHECK ((basis_points_off IS NULL) <> (amount_off_cents IS NULL))
) WITH (fillfactor = 70);

-- Written only under the coupon's row lock. Kept for every coupon, so that a limit set later counts earlier uses.
CREATE TABLE shopper_uses (
    code       text COLLATE "C" NOT NULL,
    user_id    text COLLATE "C" NOT NULL,
    used       integer NOT NULL CHECK (used >= 0),
    last_limit integer, -- max_uses_per_user when a use was last taken
    PRIMARY KEY (code, user_id)
);

CREATE TABLE holds (
    order_id uuid PRIMARY KEY,
    stage    text NOT NULL,
    state    text NOT NULL,
    book     text NOT NULL,
    due_at   timestamptz
) WITH (fillfactor = 50);
CREATE INDEX holds_due ON holds (due_at) WHERE due_at IS NOT NULL;
