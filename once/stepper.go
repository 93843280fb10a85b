package once

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/step"
)

type flowLink = step.Link

func (s *Store) newFlowLink() flowLink {
	return step.NewLink(step.Target{DB: s.pools.app, Schema: s.schema, Operations: func() step.Operations { return stepper{s} }})
}

// A stepper is a worker without its loop. Package flowtest takes each step for it.
type stepper struct{ s *Store }

func (st stepper) find(name string) *op {
	ops := st.s.declared()
	if i := slices.IndexFunc(ops, func(o *op) bool { return o.name == name && !o.local }); i >= 0 {
		return ops[i]
	}
	return nil
}

func (st stepper) Declares(name string) bool { return st.find(name) != nil }

func (st stepper) Work(ctx context.Context, name, key string, agedAt time.Time) (string, error) {
	s, o := st.s, st.find(name)
	defer s.gate.exit(true)
	if err := s.gate.enter(ctx); err != nil {
		return "", o.wrap(key, err)
	}
	j := o.newJob(false)
	err := s.db.TakeIfDue(ctx, name, key, s.gate.incarnation(), func(r *row) bool {
		// The outage is saved only with a probe, which sets both times anew.
		if out := &r.Outage; out.Paused() && out.ProbeTime(r).After(agedAt) {
			out.ProbeAt, out.NewKeyProbeAt = out.Now.Add(time.Second), out.Now.Add(time.Second)
		}
		return j.take(r)
	})
	if j.afterTake(ctx, err); err != nil {
		return "", o.wrap(key, err)
	}
	if j.row == nil || j.step.Wait {
		return "", nil
	}
	select {
	case err = <-j.start(ctx):
	case <-j.left:
		return "its code ignores its context, and is left running", nil
	}
	var r *row
	if err == nil {
		r, err = s.db.Read(ctx, name, key)
	}
	if err != nil {
		return "", o.wrap(key, err)
	}
	return fmt.Sprintf("%s, then %s (%s)", j.step.Job, r.State, r.Cause), nil
}
