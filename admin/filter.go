package admin

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// A Filter picks cases. Every field that is set must match. For a list, the zero value means all that
// need a person, and the messages that cannot run. A change needs All, or some field other than Kind and State.
type Filter struct {
	// Refs names up to 1,000 cases, whatever their state.
	Refs []string
	// Group is a [Group.ID].
	Group string
	Kind  Kind
	// State is one of a kind's states, "open" for all that are unfinished, or "any".
	// Empty means those that need a person.
	State string

	// These must equal the fields of [Case].
	Name, Topic, ID, Type, Reason, Owner string
	// Key, unless nil, is the message's whole key.
	Key []byte
	// Error is part of [Case.Error], in any case of letters.
	Error string
	// From and To bound [Case.Since]. From is included and To is not.
	From, To time.Time
	// FromAgo and ToAgo, unless nil, replace them with so long ago. A change counts back from [Intent.Seen],
	// so that the range is the one that was previewed.
	FromAgo, ToAgo *time.Duration

	// All says that a change is meant for everything that Kind and State leave.
	All bool
}

const (
	maxRefs   = 1000
	stateOpen = "open"
	stateAny  = "any"
)

func (f Filter) narrows() bool {
	return len(f.Refs) > 0 || f.Key != nil || f.boundsTime() ||
		cmp.Or(f.Group, f.Name, f.Topic, f.ID, f.Type, f.Reason, f.Owner, f.Error) != ""
}

func (f Filter) boundsTime() bool {
	return !f.From.IsZero() || !f.To.IsZero() || f.FromAgo != nil || f.ToAgo != nil
}

// asOf returns f with its range of time fixed.
func (f Filter) asOf(now time.Time) Filter {
	if f.FromAgo != nil {
		f.From, f.FromAgo = now.Add(-*f.FromAgo), nil
	}
	if f.ToAgo != nil {
		f.To, f.ToAgo = now.Add(-*f.ToAgo), nil
	}
	return f
}

// readsDetail reports whether f picks by something that can change while a case's state does not.
func (f Filter) readsDetail() bool {
	return f.Error != "" || f.Reason != "" || f.Owner != "" || f.boundsTime()
}

// validate checks f, and returns its Refs parsed.
func (f Filter) validate() ([]cases.Ref, error) {
	if err := requireText(f.Group, f.Name, f.Topic, f.ID, f.Type, f.Reason, f.Owner, f.Error); err != nil {
		return nil, err
	}
	states := []string{"", stateOpen, stateAny}
	for _, kind := range state.Kinds {
		if f.Kind == "" || f.Kind == Kind(kind.Code) {
			states = append(states, convert(kind.States, func(s state.State) string { return string(s) })...)
		}
	}
	groupKind, hash, _ := strings.Cut(f.Group, "-")
	switch {
	case f.Kind != "" && position(state.Kind(f.Kind)) < 0:
		codes := state.KindCodes()
		return nil, invalidf("there is no kind %q; use %s or %s", f.Kind, strings.Join(codes[:len(codes)-1], ", "), codes[len(codes)-1])
	case !slices.Contains(states, f.State):
		slices.Sort(states)
		return nil, invalidf("there is no state %q here; use one of: %s", f.State, strings.Join(slices.Compact(states)[1:], ", "))
	case f.Group != "" && (position(state.Kind(groupKind)) < 0 || len(hash) != 12):
		return nil, invalidf("%q is not a group's id, which looks like parked-0123456789ab", f.Group)
	case len(f.Refs) > maxRefs:
		return nil, invalidf("%d refs are too many; give at most %d, or use a filter", len(f.Refs), maxRefs)
	case f.FromAgo == nil && f.ToAgo == nil && !f.To.IsZero() && !f.From.Before(f.To):
		return nil, invalidf("the range of time is empty: its start must come before its end")
	}
	refs := make([]cases.Ref, len(f.Refs))
	for i, s := range f.Refs {
		var err error
		if refs[i], err = parseRef(s); err != nil {
			return nil, err
		}
	}
	return refs, nil
}

// allowsKind reports whether f's kind and refs leave any case of a kind.
func (f Filter) allowsKind(code state.Kind) bool {
	return (f.Kind == "" || f.Kind == Kind(code)) &&
		(len(f.Refs) == 0 || slices.ContainsFunc(f.Refs, func(ref string) bool { return strings.HasPrefix(ref, string(code)+":") }))
}

// A selection is some cases of one kind.
type selection struct {
	cases.Selection
	kind caseKind
}

// selections returns f for each kind in which it can match something.
func (f Filter) selections(tx *session.Tx) ([]selection, error) {
	f = f.asOf(tx.Now)
	refs, err := f.validate()
	if err != nil {
		return nil, err
	}
	where := cases.Filter{
		Refs: refs, NeedsPerson: f.State == "" && len(refs) == 0, Open: f.State == stateOpen,
		Name: f.Name, Topic: f.Topic, ID: f.ID, Type: f.Type, Reason: f.Reason, Owner: f.Owner,
		Key: f.Key, Error: f.Error, From: f.From, To: f.To,
	}
	if f.State != stateOpen && f.State != stateAny {
		where.State = state.State(f.State)
	}
	var found []selection
	for _, kind := range kinds {
		all := kind.All()
		if !f.allowsKind(all.Kind) || where.State != "" && !slices.Contains(all.Kind.Info().States, where.State) {
			continue
		}
		if f.Group != "" {
			hash, ok := strings.CutPrefix(f.Group, string(all.Kind)+"-")
			if !ok {
				continue
			}
			if where.Group, err = all.FindGroup(tx, hash); err != nil {
				return nil, err
			} else if where.Group == nil {
				continue
			}
		}
		found = append(found, selection{all.Where(where), kind})
	}
	return found, nil
}
