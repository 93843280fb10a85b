package retry

import (
	"errors"
	"strconv"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
)

// A Class is a kind of failure.
type Class int

const (
	// ClassNone means that no rule knows the error. It is treated like ClassUnknown, except by a strict policy.
	ClassNone Class = iota
	// ClassContention is a transaction that lost to another and was rolled back. Run it again at once.
	ClassContention
	// ClassRetryable had no effect, and may succeed later.
	ClassRetryable
	// ClassOutage is a fault of the database or the deployment, not of this piece of work.
	// The inbox pauses and counts no attempt.
	ClassOutage
	// ClassPermanent had no effect, and would fail again.
	ClassPermanent
	// ClassNeedsPerson must not go on until a person has decided.
	ClassNeedsPerson
	// ClassUnknown may have had its effect. It is retried only where repeating is safe.
	ClassUnknown
)

// String returns the name used in logs and stored attempts.
func (c Class) String() string {
	names := [...]string{"unclassified", "contention", "retryable", "outage", "permanent", "needs_person", "unknown"}
	if c < 0 || int(c) >= len(names) {
		return "class(" + strconv.Itoa(int(c)) + ")"
	}
	return names[c]
}

// A Verdict is what is known about an error. The zero value is no opinion.
type Verdict struct {
	Class Class
	// After is the shortest wait before another attempt, or zero.
	After time.Duration
	// Code names the cause in a few characters, such as "sql:40001", "http:503" or "net:dial".
	// It may be empty, and never holds users' data.
	Code string
}

// A Classifier gives its verdict on the errors that it knows, and the zero Verdict on others.
type Classifier func(error) Verdict

// Retryable marks err as having had no effect, and worth another attempt. Like all the wrappers it
// keeps err's text and chain, overrides the wrappers inside err, and returns nil for nil.
func Retryable(err error) error { return mark(err, Verdict{Class: ClassRetryable}) }

// After is [Retryable], with the next attempt no sooner than wait from now.
func After(err error, wait time.Duration) error {
	return mark(err, Verdict{Class: ClassRetryable, After: max(wait, 0)})
}

// Permanent marks err as a refusal that another attempt would meet again.
func Permanent(err error) error { return mark(err, Verdict{Class: ClassPermanent}) }

// NeedsPerson marks err as a case for a person to decide.
func NeedsPerson(err error) error { return mark(err, Verdict{Class: ClassNeedsPerson}) }

// Unknown marks err as leaving open whether the work had its effect.
func Unknown(err error) error { return mark(err, Verdict{Class: ClassUnknown}) }

type marked struct {
	error
	verdict Verdict
}

func (m *marked) Unwrap() error { return m.error }

func mark(err error, v Verdict) error {
	if err == nil {
		return nil
	}
	return &marked{err, v}
}

// Classify returns the verdict on err. The first to have an opinion decides: the outermost wrapper,
// then classifiers in order, then [SQL], [HTTP] and [Network]. Of joined errors, the one that calls
// for most caution decides. A verdict without a code or a wait takes them from the built-in rules.
//
// Classify never panics. An error whose methods fail is ClassUnknown with the code "unreadable_error".
// If a classifier panics, ends its goroutine or makes up a class, the verdict is ClassUnknown with "classifier_failed".
func Classify(err error, classifiers ...Classifier) Verdict {
	if err == nil {
		return Verdict{}
	}
	var v, rule Verdict
	if unreadable(err) != nil || guard.Call("the error", func() error {
		v, rule = wrapperVerdict(err), builtIn(err)
		return nil
	}) != nil {
		return Verdict{Class: ClassUnknown, Code: "unreadable_error"}
	}
	for _, classify := range classifiers {
		if v.Class == ClassNone && classify != nil {
			v = ask(classify, err)
		}
	}
	if v.Class == ClassNone {
		return rule
	}
	if v.Code == "" {
		v.Code = rule.Code
	}
	if v.After <= 0 {
		v.After = rule.After
	}
	return v
}

// unreadable returns why err cannot safely be printed or unwrapped, or nil.
//
//nolint:errorlint // only the outermost error shows whether guard replaced it
func unreadable(err error) error {
	if failure, ok := guard.Call("the work", func() error { return err }).(*guard.Failure); ok && error(failure) != err {
		return failure
	}
	return nil
}

func ask(classify Classifier, err error) (v Verdict) {
	failure := guard.Call("the classifier", func() error {
		v = classify(err)
		return nil
	})
	if failure != nil || v.Class < ClassNone || v.Class > ClassUnknown {
		return Verdict{Class: ClassUnknown, Code: "classifier_failed"}
	}
	return v
}

func wrapperVerdict(err error) Verdict {
	for ; err != nil; err = errors.Unwrap(err) {
		switch e := err.(type) { //nolint:errorlint // the chain is walked link by link
		case *marked:
			return e.verdict
		case *Error:
			return e.Verdict
		case joined:
			var v Verdict
			wrapped := false
			for _, branch := range e.Unwrap() {
				own := wrapperVerdict(branch)
				wrapped = wrapped || own.Class != ClassNone
				if own.Class == ClassNone {
					own = builtIn(branch)
				}
				v = cautious(v, own)
			}
			if wrapped {
				return v
			}
		}
	}
	return Verdict{}
}

type joined interface{ Unwrap() []error }

func builtIn(err error) Verdict { return byRules(err, SQL, HTTP, Network) }

func byRules(err error, rules ...Classifier) Verdict {
	// A network error explains whatever is beneath it, so only joins above one are split.
	for link := err; link != nil && !isNetworkError(link); link = errors.Unwrap(link) {
		if j, ok := link.(joined); ok {
			var v Verdict
			for _, branch := range j.Unwrap() {
				v = cautious(v, byRules(branch, rules...))
			}
			return v
		}
	}
	for _, classify := range rules {
		if v := classify(err); v.Class != ClassNone {
			return v
		}
	}
	return SQL(err) // no class, but perhaps a code
}

// cautious relies on the classes being declared in order of caution.
func cautious(a, b Verdict) Verdict {
	if b.Class > a.Class || a == (Verdict{}) {
		a, b = b, a
	}
	a.After = max(a.After, b.After)
	return a
}
