package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/internal/store/history/rules"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/internal/wire/textfile"
)

// An adoptionPlan is what a dry run over a list saw. No one time could stand for it (AsPreviewed):
// each database has its own clock, and a pattern may find other schemas later.
type adoptionPlan struct {
	As       admin.As          `json:"as"`
	Hold     bool              `json:"hold"`
	Force    bool              `json:"force"`
	Outboxes []plannedAdoption `json:"outboxes"`
}

type plannedAdoption struct {
	Database string    `json:"database"`
	Schema   string    `json:"schema"`
	SchemaID string    `json:"schema_id"`
	Waits    bool      `json:"waits"`
	Seen     time.Time `json:"seen"`
}

const (
	maxPlanBytes  = 64 << 20
	waitsNoLonger = "it no longer waits"
	notPlanned    = "it is not the schema that the dry run saw"
)

func readPlan(path string) (plan adoptionPlan, err error) {
	data, err := textfile.Read(path, maxPlanBytes)
	if err != nil {
		return plan, fmt.Errorf("--plan: %w", err)
	}
	if json.Unmarshal(data, &plan) != nil || plan.As == "" || slices.ContainsFunc(plan.Outboxes, func(o plannedAdoption) bool { return o.Seen.IsZero() }) {
		return plan, fmt.Errorf("--plan: %s is not a plan from `postroom adopt --dry-run`", path)
	}
	return plan, nil
}

// adoptFlags are those of an adoption.
type adoptFlags struct {
	changeFlags
	how  admin.Adoption
	plan string
	all  bool
}

// A listAdoption has the JSON of its outcome.
type listAdoption struct {
	admin.AdoptOutcome
	planned plannedAdoption
}

func leftAlone(s admin.Status, f *adoptFlags, why string) listAdoption {
	return listAdoption{AdoptOutcome: admin.AdoptOutcome{
		As: f.how.As, Messages: []admin.PendingMessage{}, Sequences: []string{},
		Outcome: admin.Outcome{
			Database: s.Database, Action: "adopt", DryRun: f.DryRun, At: s.At, Matched: 1,
			Skipped: []admin.Obstacle{{Why: why, Count: 1}}, Sample: []admin.Case{}, Delays: []admin.Finding{},
		},
	}}
}

func (a *app) printAdoptions(all answers[listAdoption], f *adoptFlags) error {
	if all.Databases == nil {
		return all.err
	}
	var (
		rows    []render.Row[admin.AdoptOutcome]
		refused []string
	)
	for _, r := range all.rows {
		out := r.Value.AdoptOutcome
		rows = append(rows, render.Row[admin.AdoptOutcome]{Name: out.Database, Schema: r.Schema, Value: out})
		if out.Changed == 0 && !slices.Contains([]string{render.DoesNotWait, waitsNoLonger, string(rules.AdoptedAlready)}, out.Skipped[0].Why) {
			refused = append(refused, out.Database)
		}
	}
	err := a.print(f.asJSON, all, func(p *render.Page) { p.Adoptions(rows, f.how.As, f.DryRun, f.plan, a.list.each) })
	if len(refused) > 0 {
		err = errors.Join(err, errors.New("these were not adopted: "+text.Some(refused)))
	}
	return errors.Join(err, all.err)
}

// previewAdoptions takes only the outboxes that wait, unless all are asked for: most of a list is usually sound.
func (a *app) previewAdoptions(ctx context.Context, fleet *cli.Fleet, f *adoptFlags) error {
	if _, err := readPlan(f.plan); f.plan != "" && err != nil && !errors.Is(err, os.ErrNotExist) {
		return cli.Usagef("%w; name a new file", err)
	}
	all := askAll(ctx, a, fleet, "adopt", func(ctx context.Context, one *admin.Admin) (listAdoption, error) {
		s, err := one.BriefStatus(ctx)
		if waits := s.History.Unadopted != ""; err != nil || !waits && !f.all {
			return leftAlone(s, f, render.DoesNotWait), err
		}
		out, err := one.Adopt(ctx, f.how, f.Intent)
		return listAdoption{out, plannedAdoption{one.Name(), one.Schema(), s.History.SchemaID, s.History.Unadopted != "", out.At}}, err
	})
	if f.plan != "" && all.Databases != nil {
		plan := adoptionPlan{As: f.how.As, Hold: f.how.Hold, Force: f.how.Force, Outboxes: []plannedAdoption{}}
		for _, out := range all.Databases {
			if out.Changed > 0 {
				plan.Outboxes = append(plan.Outboxes, out.planned)
			}
		}
		data, err := render.JSON(plan, "  ")
		if err == nil {
			err = os.WriteFile(f.plan, data, 0o600)
		}
		if err != nil {
			return fmt.Errorf("write the plan: %w", err)
		}
	}
	return a.printAdoptions(all, f)
}

// adoptAsPlanned touches only the plan's outboxes, each as of its own preview. Repeating it does the rest.
func (a *app) adoptAsPlanned(ctx context.Context, fleet *cli.Fleet, f *adoptFlags) error {
	plan, err := readPlan(f.plan)
	if err != nil {
		return cli.Usage(err)
	}
	if f.how != (admin.Adoption{As: plan.As, Hold: plan.Hold, Force: plan.Force}) {
		return cli.Usagef("the plan is for --as %s%s%s; give the same, or make a new one", plan.As, render.When(plan.Hold, " --hold"), render.When(plan.Force, " --force"))
	}
	var (
		members []*admin.Admin
		missing []string
		planned = map[*admin.Admin]plannedAdoption{}
	)
	for _, o := range plan.Outboxes {
		if one := fleet.Member(o.Database); one == nil {
			missing = append(missing, o.Database)
		} else if _, twice := planned[one]; !twice {
			members, planned[one] = append(members, one), o
		}
	}
	all := question[listAdoption]{what: "adopt", ask: func(ctx context.Context, one *admin.Admin) (listAdoption, error) {
		s, err := one.BriefStatus(ctx)
		switch o := planned[one]; {
		case err != nil:
			return listAdoption{}, err
		case o.Waits && s.History.Unadopted == "":
			return leftAlone(s, f, waitsNoLonger), nil
		case o.Schema != one.Schema() || o.SchemaID != s.History.SchemaID:
			return leftAlone(s, f, notPlanned), nil
		}
		intent := f.Intent
		intent.Seen = planned[one].Seen
		out, err := one.Adopt(ctx, f.how, intent)
		return listAdoption{AdoptOutcome: out}, err
	}}.put(ctx, a, fleet, members, nil)
	const notFound = "the list does not have it now, or its database did not answer"
	for _, name := range missing {
		all.Errors = append(all.Errors, databaseError{name, notFound})
	}
	if len(missing) > 0 {
		all.err = errors.Join(all.err, fmt.Errorf("%s: %s", text.Some(missing), notFound))
	}
	return a.printAdoptions(all, f)
}
