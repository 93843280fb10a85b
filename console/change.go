package console

import (
	"context"
	"net/http"
	"time"

	"github.com/postroom/postroom/admin"
)

// A change is what a form or a call of the API asks for.
type change struct {
	action     admin.Action
	filter     admin.Filter
	target     admin.Target
	replay     int64
	payload    []byte
	resolution admin.Resolution
	intent     admin.Intent
}

func (c change) onCases() bool {
	return c.action != actionPause && c.action != actionResume && c.action != actionCancelReplay
}

// apply makes the change, or its dry run, in the user's name. It is the console's only way to write.
func (r *request) apply(s *admin.Admin, c change) (out admin.Outcome, err error) {
	if err := r.permit(c); err != nil {
		return out, err
	}
	ctx := r.Context()
	if c.intent.Who = r.user.Name; !c.intent.DryRun {
		// A closed tab or an impatient proxy must not leave a bulk change half done.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), r.h.cfg.ChangeTimeout)
		defer cancel()
		_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(r.h.cfg.ChangeTimeout + r.h.cfg.Timeout)) // not every server has one
	}
	switch c.action {
	case admin.Correct:
		out, err = s.Correct(ctx, c.filter.Refs[0], c.payload, c.intent)
	case admin.Resolve:
		out, err = s.Resolve(ctx, c.filter, c.resolution, c.intent)
	case actionPause:
		out, err = s.Pause(ctx, c.target, c.intent)
	case actionResume:
		out, err = s.Resume(ctx, c.target, c.intent)
	case actionCancelReplay:
		out, err = s.CancelReplay(ctx, c.replay, c.intent)
	default:
		out, err = s.Act(ctx, c.action, c.filter, c.intent)
	}
	r.redact(&out)
	if !c.intent.DryRun && out.Changed > 0 {
		r.h.cfg.Logger.Info("console: a person made a change", "database", s.Name(), "action", c.action, "who", r.user.Name,
			"changed", out.Changed, "audit_entry", out.Entry)
	}
	return out, err
}

func (r *request) permit(c change) error {
	if err := r.requireOperator(); err != nil {
		return err
	}
	if !offered(c.action) {
		return refusef(http.StatusBadRequest, "There is no action %q.", c.action)
	}
	if c.action != admin.Correct {
		return r.checkFilter(c.filter)
	}
	if len(c.filter.Refs) != 1 {
		return refusef(http.StatusBadRequest, "A corrected payload belongs to one message; give its ref.")
	}
	return r.requireContent()
}
