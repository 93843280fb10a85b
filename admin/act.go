package admin

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

// Act does action to the cases that f picks and that allow it. The others are counted in
// [Outcome.Skipped], and are no error. It commits 200 cases at a time.
func (a *Admin) Act(ctx context.Context, action Action, f Filter, in Intent) (Outcome, error) {
	others := f
	others.Reason = ""
	c := change{Intent: in, action: state.Action(action), everyName: !others.narrows()}
	if names := actNames(); !slices.Contains(names, string(action)) {
		last := len(names) - 1
		return a.outcome(c.action, in), invalidf("%q is not one of %s and %s", action, strings.Join(names[:last], ", "), names[last])
	}
	return a.changeCases(ctx, f, c)
}

// actNames lists the actions that [Admin.Act] takes.
func actNames() (names []string) {
	for _, info := range state.Actions {
		onCases := slices.ContainsFunc(state.Kinds, func(k state.KindInfo) bool { return hasAction(k.Code, info.Code) })
		if onCases && info.Code != state.Correct && info.Code != state.Resolve {
			names = append(names, string(info.Code))
		}
	}
	return names
}

// maxCorrection is the largest payload that a person can give.
const maxCorrection = 16 << 20

// Correct redrives one parked or held message with another payload, and keeps the original.
// A nil payload makes it a tombstone. JSON and other text lose a byte order mark, and must be UTF-8 or marked UTF-16.
func (a *Admin) Correct(ctx context.Context, ref string, payload []byte, in Intent) (Outcome, error) {
	payload, err := a.readCorrection(ctx, ref, payload)
	if err != nil {
		return a.outcome(state.Correct, in), err
	}
	detail := map[string]string{"bytes": strconv.Itoa(len(payload))}
	return a.changeCases(ctx, Filter{Refs: []string{ref}}, change{Intent: in, action: state.Correct, payload: payload, detail: detail})
}

// A Resolution is what a person found at an operation's target.
type Resolution struct {
	// Succeeded or Failed must be set, so that a forgotten field settles nothing.
	Succeeded, Failed bool
	// Result, for a success, is the JSON of the operation's result type. Empty means its zero value.
	Result []byte
	// Reference is the target's id for the effect.
	Reference string
	// Response is kept as the last response. For a failure it is the reason that callers get.
	Response string
}

func (r Resolution) validate(f Filter) error {
	switch {
	case r.Succeeded == r.Failed:
		return invalidf("say whether the operation succeeded or failed")
	case len(r.Result) > 0 && r.Failed:
		return invalidf("a failure has no result; give its reason as the response")
	case len(r.Result) > 0 && (len(r.Result) > oncestore.MaxContent || !json.Valid(r.Result)):
		return invalidf("the result must be JSON, of at most 16 MiB")
	case len(r.Reference) > oncestore.MaxReference || len(r.Response) > oncestore.MaxResponse:
		return invalidf("the reference and the response may have at most %d and %d bytes", oncestore.MaxReference, oncestore.MaxResponse)
	case r.Reference != "" && len(f.Refs) != 1 && (f.Name == "" || f.ID == ""):
		return invalidf("a reference belongs to one operation; name that one")
	}
	return requireText(r.Reference, r.Response)
}

// Resolve records the result of the operations that f picks. A worker then runs the application's hook,
// and messages that waited go on. Like [Admin.Act], it skips those that do not allow it.
func (a *Admin) Resolve(ctx context.Context, f Filter, r Resolution, in Intent) (Outcome, error) {
	var err error
	if r.Result, err = readResult(r.Result); err == nil {
		err = r.validate(f)
	}
	if err != nil {
		return a.outcome(state.Resolve, in), err
	}
	detail := map[string]string{"as": "failed"}
	if r.Succeeded {
		detail["as"] = string(state.Succeeded)
	}
	if r.Reference != "" {
		detail["reference"] = r.Reference
	}
	return a.changeCases(ctx, f, change{Intent: in, action: state.Resolve, resolution: r, detail: detail})
}
