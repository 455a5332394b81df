-- The id of each message that has been dealt with. A row must outlive every copy of its message.
CREATE TABLE inbox (id text PRIMARY KEY, at timestamptz NOT NULL DEFAULT now());
-- The newest version that has been applied to each entity, and the one before it.
CREATE TABLE entities (id text PRIMARY KEY, version bigint NOT NULL, previous bigint NOT NULL DEFAULT 0);
-- The application's own table: the latest state of each order.
CREATE TABLE orders (id text PRIMARY KEY, state jsonb NOT NULL);
