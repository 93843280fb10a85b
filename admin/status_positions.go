package admin

import (
	"slices"
	"time"

	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// An IgnoredType is the messages of one type that a consumer has ignored, for want of a handler.
type IgnoredType struct {
	Topic string `json:"topic"`
	// Type is "*" for all that came after a topic's first 100.
	Type   string    `json:"type"`
	Count  int64     `json:"count"`
	LastAt time.Time `json:"last_at"`
	// Handled means that a handler has come since, so the messages are a case.
	Handled bool `json:"handled"`
}

// readPositions adds to the consumers what is stored with their positions.
func (r *statusReader) readPositions(tx *session.Tx) error {
	types, err := inboxadmin.IgnoredTypes(tx)
	if err != nil {
		return err
	}
	catchUps, err := inboxadmin.CatchUps(tx)
	if err != nil {
		return err
	}
	for i := range r.Consumers {
		c := &r.Consumers[i]
		c.Ignored = []IgnoredType{}
		for _, t := range types {
			if t.Consumer == c.Name {
				c.Ignored = append(c.Ignored, IgnoredType{t.Topic, t.Type, t.Count, t.LastAt.UTC(), t.Handled})
			}
		}
		if n := slices.IndexFunc(catchUps, func(u inboxadmin.CatchUp) bool { return u.Consumer == c.Name }); n >= 0 {
			c.CatchingUp = catchUps[n].Offsets
		}
	}
	if err := r.warnOwnLoops(tx); err != nil {
		return err
	}
	r.ignored, err = ignored.All().Where(cases.Filter{NeedsPerson: true}).Count(tx)
	r.NeedsPerson += r.ignored
	return err
}

// warnOwnLoops names the consumers that do not go back by themselves after a recent loss.
func (r *statusReader) warnOwnLoops(tx *session.Tx) error {
	i := slices.IndexFunc(r.History.Losses, func(l Loss) bool { return tx.Now.Sub(l.DetectedAt) < showLossFor })
	if i < 0 {
		return nil
	}
	names, err := inboxadmin.WithoutPositions(tx)
	for _, name := range names {
		r.report("own_offsets", Warning, name,
			"If it uses Process or Claim, set its offsets back to before "+r.History.Losses[i].RestorePoint.UTC().Format(time.RFC3339)+
				". If it uses Deliver, have the senders repeat what they sent since then.",
			"Consumer %s has stored no positions, so it may not read again what the database lost.", name)
	}
	return err
}

func (r *statusReader) diagnosePositions(c ConsumerStatus) {
	if c.CatchingUp > 0 {
		r.report("catching_up", Warning, c.Name, "Wait; it needs nobody. `postroom audit` shows how far each partition went back.",
			"Consumer %s is catching up after the database lost commits, with %s to go.", c.Name, plural(c.CatchingUp, "offset"))
	}
	for _, t := range c.Ignored {
		if t.Handled {
			r.report("ignored", Warning, c.Name, "Run `postroom list --kind ignored`, and apply or dismiss each.",
				"Consumer %s ignored %s of type %q on topic %s before it had a handler.", c.Name, plural(t.Count, "message"), t.Type, t.Topic)
		}
	}
}
