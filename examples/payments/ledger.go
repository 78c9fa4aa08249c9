package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/aloestream/aloe/delegate"
)

// payment is a deposit, or a withdrawal if Cents is negative.
type payment struct {
	ID      string `json:"id"`
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

func (p payment) validate() error {
	if p.ID == "" || p.Account == "" || p.Cents == 0 {
		return errors.New("a payment needs an id, an account and cents")
	}
	return nil
}

// receipt says what became of a payment, and what the balance was right after it.
type receipt struct {
	Payment  string `json:"payment"`
	Account  string `json:"account"`
	Accepted bool   `json:"accepted"`
	Balance  int64  `json:"balance"`
}

func (r receipt) key() []byte { return []byte(r.Account) }

var errNoAccount = errors.New("there is no such account")

// book enters a payment in the ledger, unless it would overdraw the account. It takes no care of
// repeats: the inbox commits tx only once for each payment.
func book(ctx context.Context, tx *sql.Tx, p payment) (receipt, error) {
	r := receipt{Payment: p.ID, Account: p.Account}
	err := tx.QueryRowContext(ctx, `SELECT balance FROM accounts WHERE id = $1 FOR UPDATE`, p.Account).Scan(&r.Balance)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return r, delegate.BadData(errNoAccount)
	case err != nil:
		return r, err
	case p.Cents < -r.Balance:
		return r, nil
	}

	r.Accepted = true
	if _, err := tx.ExecContext(ctx, `INSERT INTO entries (payment, account, cents) VALUES ($1, $2, $3)`, p.ID, p.Account, p.Cents); err != nil {
		return r, err
	}
	err = tx.QueryRowContext(ctx, `UPDATE accounts SET balance = balance + $1 WHERE id = $2 RETURNING balance`, p.Cents, p.Account).Scan(&r.Balance)
	return r, err
}
