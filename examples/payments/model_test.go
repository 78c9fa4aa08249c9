//go:build integration && unix

package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"
)

const accountCount = 40

func accountName(n int) string { return fmt.Sprint("account-", n) }

// books is all that the service has written. Entries and receipts are in order for each account.
type books struct {
	Balances    map[string]int64
	Entries     map[string][]payment
	Receipts    map[string][]receipt
	DeadLetters []string
}

func newBooks() books {
	return books{Balances: map[string]int64{}, Entries: map[string][]payment{}, Receipts: map[string][]receipt{}}
}

// model makes payments up, and keeps the books as a service would that never crashes.
type model struct {
	books
	random   *rand.Rand
	made     int
	accepted int
	answered []payment
	answers  map[string]receipt // by the payment's ID
}

func newModel() *model {
	m := &model{books: newBooks(), random: rand.New(rand.NewPCG(1, 2)), answers: map[string]receipt{}}
	for n := range accountCount {
		m.Balances[accountName(n)] = 0
	}
	return m
}

// next returns the record of another payment. A few are malformed, misdirected or sent twice.
// Many withdrawals are declined, so a payment that is out of order changes the receipts.
func (m *model) next(topic string) *kgo.Record {
	m.made++
	p := payment{ID: fmt.Sprint("payment-", m.made), Account: accountName(m.random.IntN(accountCount)), Cents: 2*m.random.Int64N(1000) - 999}
	switch m.made % 50 {
	case 10:
		p.Account = "nobody"
	case 20:
		p = m.answered[m.random.IntN(len(m.answered))]
	}
	value, _ := json.Marshal(p)
	if m.made%50 == 30 {
		value = value[:len(value)-1]
	}
	if _, known := m.Balances[p.Account]; known && json.Valid(value) {
		m.Receipts[p.Account] = append(m.Receipts[p.Account], m.answer(p))
	} else {
		m.DeadLetters = append(m.DeadLetters, string(value))
	}
	return &kgo.Record{Topic: topic, Key: []byte(p.Account), Value: value}
}

func (m *model) answer(p payment) receipt {
	if earlier, ok := m.answers[p.ID]; ok {
		return earlier
	}
	accepted := m.Balances[p.Account]+p.Cents >= 0
	if accepted {
		m.accepted++
		m.Balances[p.Account] += p.Cents
		m.Entries[p.Account] = append(m.Entries[p.Account], p)
	}
	m.answered = append(m.answered, p)
	m.answers[p.ID] = receipt{Payment: p.ID, Account: p.Account, Accepted: accepted, Balance: m.Balances[p.Account]}
	return m.answers[p.ID]
}
