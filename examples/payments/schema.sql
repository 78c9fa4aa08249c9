CREATE TABLE accounts (
    id      text PRIMARY KEY,
    balance bigint NOT NULL DEFAULT 0 CHECK (balance >= 0)
);

-- One row for each payment that was accepted.
CREATE TABLE entries (
    number  bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    payment text NOT NULL,
    account text NOT NULL REFERENCES accounts,
    cents   bigint NOT NULL
);
