package decide

import (
	"errors"

	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// A Step is what the inbox does next about a failed transaction. Only ParkMessages costs an attempt.
type Step int

// The steps.
const (
	// ParkMessages records the failure against each message, as [Park] says.
	ParkMessages Step = iota
	// SplitBatch runs the parts of [Split] in turn.
	SplitBatch
	// RunAgain repeats the transaction at once.
	RunAgain
	// Reconnect repeats it after a backoff.
	Reconnect
	// WaitForDatabase pauses the messages, because the database was out of reach.
	WaitForDatabase
	// WaitForDeployment parks the message as [Stall] says, until a person fixes it or the deployment.
	WaitForDeployment
	// WaitForDependency keeps the message where it is, until what its code needs is available again.
	WaitForDependency
)

const (
	// MaxContention is how often a transaction may lose to another before that counts as a failure.
	MaxContention = 5
	// MaxLost is how often it may lose its connection, while the database is well, before that counts.
	MaxLost = 5
)

// A Run is the circumstances of a failure.
type Run struct {
	// Messages is how many were in the transaction.
	Messages int
	// Classifiers are those of the culprit's policy, or else the first message's.
	Classifiers []retry.Classifier
	// Outage is whether a heartbeat has failed since the transaction first began.
	Outage bool
}

// Repeats counts how often one transaction has been repeated. The zero value is for its first failure.
type Repeats struct{ contended, lost int }

// Next returns the step that follows f. When a lost connection comes to count, it rewrites f.Err to say so.
func (r *Repeats) Next(f *Failure, run Run) Step {
	blame := ParkMessages
	if run.Messages > 1 {
		blame = SplitBatch
	}
	switch {
	case f.Leaked: // Invariant EffectOnce: any of the messages may have committed writes, so none runs again unasked.
		return ParkMessages
	case run.Outage && (f.Lost || f.Code == CodeTimeout):
		return WaitForDatabase
	case f.Lost:
		if r.lost++; r.lost < MaxLost {
			return Reconnect
		}
		// The cause is left out of the chain, or it would be taken for an outage again.
		f.Err = errors.New("the handler keeps losing its database connection, or leaves rows open: " + f.Err.Error())
		return blame
	case f.Unavailable() && run.Messages == 1:
		return WaitForDependency
	case f.Unavailable(), f.Waiting() != nil, errors.Is(f.Err, outbox.ErrUndecodable):
		return blame
	}
	switch retry.Classify(f.Err, run.Classifiers...).Class {
	case retry.ClassOutage:
		if run.Messages > 1 {
			return SplitBatch
		}
		return WaitForDeployment
	case retry.ClassContention:
		// A batch is split instead, since the same rows would collide again.
		if r.contended++; r.contended < MaxContention && run.Messages == 1 {
			return RunAgain
		}
	}
	return blame
}

// Split divides a batch of two or more into smaller ones, in order. A culprit gets one to itself, in case it
// failed only because of the others. Without one the batch is halved.
func Split[M any](batch []M, culprit int) (parts [][]M) {
	ends := []int{len(batch) / 2, len(batch)}
	if culprit != NoCulprit {
		ends = []int{culprit, culprit + 1, len(batch)}
	}
	start := 0
	for _, end := range ends {
		if end > start {
			parts, start = append(parts, batch[start:end]), end
		}
	}
	return parts
}
