package decide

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

// A Finding is what a reply shows about the effect. Doubt is the zero value. Late reports store the others.
type Finding string

// The findings.
const (
	MayHaveHappened Finding = ""
	Happened        Finding = "succeeded"
	Unstorable      Finding = "succeeded_unstorable" // it happened, and its result cannot be kept
	Accepted        Finding = "accepted"
	Rejected        Finding = "rejected"
	NotApplied      Finding = "not_applied"
	NotCalled       Finding = "not_called"

	reportOfDoubt = "may_have_happened"
)

// A Reply is what a call, a lookup or a webhook said.
type Reply struct {
	Finding             Finding
	Result              []byte
	Reference, Response string
	Err                 error
	Verdict             retry.Verdict
	// NotFound is whether Err says that the target has no trace of the key.
	NotFound bool
	// BadInput, with NotCalled, is whether Err says that the stored input does not fit its type.
	BadInput bool
}

// Plain returns re with an error that reads the same, and has none of the users' methods.
func (re Reply) Plain() Reply {
	if re.Err == nil {
		return re
	}
	text := fmt.Sprint(re.Err) // which survives an Error method that panics
	if _, broke := errors.AsType[*guard.Failure](re.Err); broke {
		re.Err = &guard.Failure{Summary: text}
	} else {
		re.Err = errors.New(text)
	}
	return re
}

// MayFinish reports whether the reply can give an operation its result.
func (re Reply) MayFinish() bool {
	return re.Finding == Happened || re.Finding == Rejected || re.Verdict.Class == retry.ClassPermanent
}

// Classify gives a call's error its verdict. A database's error inside the adapter says nothing
// about the target, whatever it says about its own transaction.
func (re *Reply) Classify(p retry.Policy) {
	if re.Finding != MayHaveHappened {
		return
	}
	if _, broke := errors.AsType[*guard.Failure](re.Err); broke { // no classifier may take that for "nothing happened"
		re.Verdict.Class = retry.ClassUnknown
		return
	}
	classifiers := append(slices.Clip(p.Classifiers), func(err error) retry.Verdict {
		v := retry.SQL(err)
		if v.Class != retry.ClassNone {
			v.Class = retry.ClassUnknown
		}
		return v
	})
	if err := guard.Call("a classifier", func() error {
		re.Verdict = retry.Classify(re.Err, classifiers...)
		return nil
	}); err != nil {
		re.Err, re.Verdict.Class = errors.Join(re.Err, err), retry.ClassUnknown
	}
	switch re.Verdict.Class {
	case retry.ClassRetryable, retry.ClassContention, retry.ClassPermanent:
		re.Finding = NotApplied
	}
}

// Cause is the code under which the reply is recorded.
func (re Reply) Cause() string {
	var p *guard.Failure
	switch {
	case re.Finding == Happened:
		return ""
	case re.Finding == Unstorable:
		return string(state.OperationBadResult)
	case re.Finding == Accepted:
		return oncestore.CauseAccepted
	case re.Finding == Rejected:
		return oncestore.CauseRejected
	case re.BadInput:
		return string(state.OperationBadInput)
	case re.Finding == NotCalled:
		return oncestore.CauseReleased
	case errors.As(re.Err, &p):
		return oncestore.CausePanic
	case re.Verdict.Code != "":
		return text.Storable(re.Verdict.Code, 100)
	case re.Verdict.Class == retry.ClassPermanent:
		return oncestore.CausePermanent
	case re.Finding == NotApplied:
		return oncestore.CauseNotApplied
	}
	return oncestore.CauseAmbiguous
}

func (re Reply) event(by oncestore.Actor) oncestore.Event {
	response := re.Response
	if re.Err != nil {
		if response = fmt.Sprint(re.Err); re.Response != "" { // Sprint survives an Error method that panics
			response += ": " + re.Response
		}
	}
	return oncestore.Event{Actor: by, Cause: re.Cause(), Reference: re.Reference, Response: text.Storable(response, oncestore.MaxResponse)}
}
