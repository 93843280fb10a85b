package once

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/retry"
)

// A finding is what a reply shows about the effect. Doubt is the zero value. Late reports store the others.
type finding string

const (
	mayHaveHappened finding = ""
	happened        finding = "succeeded"
	unstorable      finding = "succeeded_unstorable" // it happened, and its result cannot be kept
	accepted        finding = "accepted"
	rejected        finding = "rejected"
	notApplied      finding = "not_applied"
	notCalled       finding = "not_called"

	reportOfDoubt = "may_have_happened"
)

// A reply is what a call, a lookup or a webhook said.
type reply struct {
	finding             finding
	result              []byte
	reference, response string
	err                 error
	verdict             retry.Verdict
}

// replyFrom runs the application's code. If that does not return in an orderly way, nothing is known of the effect.
func replyFrom[Out any](name string, fn func() (Result[Out], error)) reply {
	var res Result[Out]
	err := guard.Call(name, func() (err error) {
		res, err = fn()
		return err
	})
	re, err := guarded("the error of "+name, func() reply { return replyOf(res, err) })
	if err != nil {
		return reply{err: err}
	}
	return re
}

func replyOf[Out any](res Result[Out], err error) reply {
	re := reply{reference: text.Storable(res.Reference, oncestore.MaxReference), response: res.Response, err: err}
	var no *rejection
	switch {
	case err == nil:
		re.finding = happened
		if re.result, err = encode(res.Value); err != nil {
			re.finding, re.result, re.err = unstorable, nil, fmt.Errorf("the result cannot be stored: %w", err)
		}
	case errors.Is(err, ErrAccepted):
		re.finding = accepted
	case errors.As(err, &no):
		re.finding = rejected
	}
	return re
}

// classify gives a call's error its verdict. A database's error inside the adapter says nothing
// about the target, whatever it says about its own transaction.
func (re *reply) classify(p retry.Policy) {
	if re.finding != mayHaveHappened {
		return
	}
	if _, broke := errors.AsType[*guard.Failure](re.err); broke { // no classifier may take that for "nothing happened"
		re.verdict.Class = retry.ClassUnknown
		return
	}
	classifiers := append(slices.Clip(p.Classifiers), func(err error) retry.Verdict {
		v := retry.SQL(err)
		if v.Class != retry.ClassNone {
			v.Class = retry.ClassUnknown
		}
		return v
	})
	var err error
	if re.verdict, err = guarded("a classifier", func() retry.Verdict { return retry.Classify(re.err, classifiers...) }); err != nil {
		re.err, re.verdict.Class = errors.Join(re.err, err), retry.ClassUnknown
	}
	switch re.verdict.Class {
	case retry.ClassRetryable, retry.ClassContention, retry.ClassPermanent:
		re.finding = notApplied
	}
}

func (re reply) cause() string {
	var p *guard.Failure
	switch {
	case re.finding == happened:
		return ""
	case re.finding == unstorable:
		return string(state.OperationBadResult)
	case re.finding == accepted:
		return oncestore.CauseAccepted
	case re.finding == rejected:
		return oncestore.CauseRejected
	case re.finding == notCalled:
		return oncestore.CauseReleased
	case errors.As(re.err, &p):
		return oncestore.CausePanic
	case re.verdict.Code != "":
		return text.Storable(re.verdict.Code, 100)
	case re.verdict.Class == retry.ClassPermanent:
		return oncestore.CausePermanent
	case re.finding == notApplied:
		return oncestore.CauseNotApplied
	}
	return oncestore.CauseAmbiguous
}

func (re reply) event(by oncestore.Actor) oncestore.Event {
	response := re.response
	if re.err != nil {
		if response = fmt.Sprint(re.err); re.response != "" { // Sprint survives an Error method that panics
			response += ": " + re.response
		}
	}
	return oncestore.Event{Actor: by, Cause: re.cause(), Reference: re.reference, Response: text.Storable(response, oncestore.MaxResponse)}
}
