// Package posting is the message that the fault run's writers send to its consumers.
package posting

import "time"

// The types of message. The inbox forgets a brief one within seconds.
const (
	Lasting = "posting"
	Brief   = "posting.brief"
)

// Receipts names the topic of follow-ups for a topic of postings. A receipt's key is the account, and its payload the posting's id.
func Receipts(topic string) string { return topic + ".receipts" }

// The accounts that the broken variants pick on.
const (
	// StuckAccount has a dead letter from the start to the end of the run.
	StuckAccount = "stuck"
	// UnluckyAccount's posting is caught in the gap that a flaw leaves, and stays there until its process is killed.
	UnluckyAccount = "unlucky"
)

// A Posting changes one account's balance. Its other fields script what the handler does.
type Posting struct {
	Account string `json:"account"`
	Delta   int    `json:"delta"`
	// Payout also pays through the provider.
	Payout bool `json:"payout,omitempty"`
	Brief  bool `json:"brief,omitempty"`
	// Failures is how many attempts fail after their writes: the first by an error, the second by a panic.
	Failures int `json:"failures,omitempty"`
	// PoisonedUntil makes it a dead letter until then, and Stuck until the run ends.
	PoisonedUntil time.Time `json:"poisoned_until,omitzero"`
	Stuck         bool      `json:"stuck,omitempty"`
}

// Flawed reports whether the handler may fail.
func (p Posting) Flawed() bool { return p.Failures > 0 || p.Stuck || !p.PoisonedUntil.IsZero() }

// Type is the message's type.
func (p Posting) Type() string {
	if p.Brief {
		return Brief
	}
	return Lasting
}
