// Package bank stands in for a payment provider and its client. It makes a charge as often as it is asked to.
package bank

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/postroom/postroom/once"
)

// Limit is the most cents that the bank accepts in a charge.
const Limit = 100_000

// A Charge asks for money.
type Charge struct {
	OrderID string
	Cents   int64
}

// A Refund gives back the charge with this reference.
type Refund struct{ Charge string }

// A Bank keeps its books in memory. The zero value is ready to use.
type Bank struct {
	mu      sync.Mutex
	silent  bool
	entries []entry
}

type entry struct {
	key       once.Key
	reference string
	cents     int64
	refunded  bool
}

type result = once.Result[struct{}]

var errSilent = errors.New("the bank did not answer")

// SetSilent makes the bank act on charges and refunds, but lose all its answers.
func (b *Bank) SetSilent(silent bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.silent = silent
}

// Books returns how many charges the bank has made, and the cents that it has not refunded.
func (b *Bank) Books() (charges int, cents int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range b.entries {
		if !e.refunded {
			cents += e.cents
		}
	}
	return len(b.entries), cents
}

// Charge makes a charge.
func (b *Bank) Charge(_ context.Context, req once.Request[Charge]) (result, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if req.Input.Cents > Limit {
		return b.answer("", once.Rejected(errors.New("the card was declined")))
	}
	reference := fmt.Sprintf("ch_%d", len(b.entries)+1)
	b.entries = append(b.entries, entry{key: req.Key, reference: reference, cents: req.Input.Cents})
	return b.answer(reference, nil)
}

// Find looks for the charge that was made with a key.
func (b *Bank) Find(_ context.Context, req once.Request[Charge]) (result, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.entries, func(e entry) bool { return e.key == req.Key })
	if i < 0 {
		return b.answer("", once.ErrNotFound)
	}
	return b.answer(b.entries[i].reference, nil)
}

// Refund gives a charge back. A repeat changes nothing.
func (b *Bank) Refund(_ context.Context, req once.Request[Refund]) (result, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.entries, func(e entry) bool { return e.reference == req.Input.Charge })
	if i < 0 {
		return b.answer("", once.Rejected(errors.New("there is no such charge")))
	}
	b.entries[i].refunded = true
	return b.answer("re_"+req.Input.Charge, nil)
}

func (b *Bank) answer(reference string, err error) (result, error) {
	if b.silent {
		return result{}, errSilent
	}
	return result{Reference: reference}, err
}
