// Package decide says what follows a failure: another run, smaller batches, a parked retry, a dead letter or a pause.
// It does no I/O. The time and any random number are arguments.
package decide

import (
	"errors"
	"fmt"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// After a handler fails, closing the seal shows whether its connection is still alive. A lost connection costs no
// attempt, unless the same message loses five in a row while heartbeats succeed. A timeout is not counted if a
// heartbeat failed meanwhile, or if it cannot be recorded.

// A Failure is a transaction that was undone after its handlers had started.
type Failure struct {
	Err error
	// Code is CodeTimeout, CodePanic or empty.
	Code string
	// Culprit is the index of the message whose handler failed, or NoCulprit.
	Culprit int
	// Lost is set if the connection failed, which is seldom the message's doing.
	Lost bool
	// Leaked is set if a handler ended the transaction by SQL, so that its later writes were committed one by one.
	Leaked bool
}

// NoCulprit means that it is not known which message caused a failure.
const NoCulprit = -1

// The codes that the inbox gives to failures. Others come from package retry.
const (
	CodeTimeout = "timeout"
	CodePanic   = "panic"
)

// Waiting returns the operation that the handler waits for, or nil.
func (f *Failure) Waiting() *task.Waiting {
	w, _ := errors.AsType[*task.Waiting](f.Err)
	return w
}

// Unavailable reports whether the handler or its codec met an outage of something that it needs.
func (f *Failure) Unavailable() bool { return errors.Is(f.Err, outbox.ErrUnavailable) }

// A TxState is what the inbox found when it took a transaction back from the handlers.
type TxState int

// The states.
const (
	TxLost        TxState = iota // the connection failed
	TxIntact                     // nothing is wrong
	TxAborted                    // a statement had failed
	TxEndedBySQL                 // a handler had sent COMMIT or ROLLBACK
	TxEndedByCall                // a handler had called Commit or Rollback
	TxReadOnly                   // a handler had made it read-only
	TxRefused                    // the server refused to commit, as for a deferred constraint
)

var (
	errEnded  = errors.New("the handler committed or rolled back its transaction, which was undone; it must only return")
	errLeaked = errors.New("a handler ended its transaction with COMMIT or ROLLBACK. What came before was undone, " +
		"but any write after that was committed by itself: check the effects before you redrive")
	errSwallowed = errors.New("one of the handler's statements failed, but it returned no error")
)

// FailureOf returns a transaction's failure, or nil. handler is the handlers' own, or nil if they succeeded.
// err is the error that showed the state.
func FailureOf(handler *Failure, tx TxState, err error) *Failure {
	f := &Failure{Err: err, Culprit: NoCulprit}
	switch {
	case tx == TxIntact, tx == TxAborted && handler != nil:
		return handler
	case tx == TxAborted:
		f.Err = errSwallowed
	case tx == TxEndedBySQL:
		f.Err, f.Leaked = retry.Permanent(errLeaked), true
	case tx == TxEndedByCall && handler != nil:
		f.Err = retry.Permanent(fmt.Errorf("%w (it returned: %s)", errEnded, handler.Err.Error()))
	case tx == TxEndedByCall:
		f.Err = retry.Permanent(errEnded)
	case handler != nil:
		f.Err, f.Lost = handler.Err, true
	case tx == TxReadOnly:
		f.Err = retry.Permanent(err)
	case tx == TxLost:
		f.Lost = true
	}
	return f
}
