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
	adoption   admin.Adoption
	// aside is set for a change of messages that are set aside.
	aside  *admin.AsideFilter
	intent admin.Intent
}

func (c change) onCases() bool {
	return c.action != actionPause && c.action != actionResume && c.action != actionCancelReplay && c.action != actionAdopt && c.aside == nil
}

// apply makes a change other than an adoption, or its dry run.
func (r *request) apply(s *admin.Admin, c change) (admin.Outcome, error) {
	if err := r.permit(c); err != nil {
		return admin.Outcome{}, err
	}
	return r.write(s, c, func(ctx context.Context, in admin.Intent) (admin.Outcome, error) {
		switch {
		case c.aside != nil && c.action == actionRelease:
			return s.ReleaseAside(ctx, *c.aside, in)
		case c.aside != nil:
			return s.DiscardAside(ctx, *c.aside, in)
		}
		switch c.action {
		case admin.Correct:
			return s.Correct(ctx, c.filter.Refs[0], c.payload, in)
		case admin.Resolve:
			return s.Resolve(ctx, c.filter, c.resolution, in)
		case actionPause:
			return s.Pause(ctx, c.target, in)
		case actionResume:
			return s.Resume(ctx, c.target, in)
		case actionCancelReplay:
			return s.CancelReplay(ctx, c.replay, in)
		default:
			return s.Act(ctx, c.action, c.filter, in)
		}
	})
}

func (r *request) adopt(s *admin.Admin, c change) (out admin.AdoptOutcome, err error) {
	_, err = r.write(s, c, func(ctx context.Context, in admin.Intent) (_ admin.Outcome, err error) {
		out, err = s.Adopt(ctx, c.adoption, in)
		return out.Outcome, err
	})
	return out, err
}

// write has do make a change in the user's name. It is the console's only way to write.
func (r *request) write(s *admin.Admin, c change, do func(context.Context, admin.Intent) (admin.Outcome, error)) (admin.Outcome, error) {
	if err := r.requireOperator(); err != nil {
		return admin.Outcome{}, err
	}
	ctx := r.Context()
	if c.intent.Who = r.user.Name; !c.intent.DryRun {
		// A closed tab or an impatient proxy must not leave a bulk change half done.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), r.h.cfg.ChangeTimeout)
		defer cancel()
		defer r.h.surveys.forget(s)
		_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(r.h.cfg.ChangeTimeout + r.h.cfg.Timeout)) // not every server has one
	}
	out, err := do(ctx, c.intent)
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
	if c.aside != nil && c.action != actionRelease && c.action != admin.Discard {
		return refusef(http.StatusBadRequest, "Messages that are set aside can only be released or discarded.")
	}
	if c.aside == nil && !offered(c.action) {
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
