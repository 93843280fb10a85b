package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/internal/wire/text"
)

// listFlags are those of every command that asks all of a list.
type listFlags struct {
	parallel, perDatabase *int
	each                  bool
}

// overList gives cmd those flags.
func (a *app) overList(cmd *cobra.Command) *cobra.Command {
	numberFlag(cmd, &a.list.parallel, "parallel", "work on this `number` of outboxes at once (default 16)")
	numberFlag(cmd, &a.list.perDatabase, "parallel-per-database", "and on this `number` in one database (default 4, at most 16)")
	cmd.Flags().BoolVar(&a.list.each, "each", false, "show each outbox of a long list, in place of a summary")
	return cmd
}

// maxPerDatabase leaves each call two of its pool's connections, which doctor needs.
const maxPerDatabase = 16

func (l listFlags) bounds() (cfg admin.AskConfig) {
	if l.parallel != nil {
		cfg.Parallel = *l.parallel
	}
	if l.perDatabase != nil {
		cfg.PerDatabase = min(*l.perDatabase, maxPerDatabase)
	}
	return cfg
}

// answers is the JSON of a command that asks every database.
type answers[T any] struct {
	Databases []T             `json:"databases"`
	Errors    []databaseError `json:"errors"`

	rows []render.Row[T] // Databases, with empty names if the list is one outbox
	// headline says how many were asked, if that was too many to show one by one.
	headline string
	err      error
}

type databaseError struct {
	Database string `json:"database"`
	Error    string `json:"error"`
}

// A question is put to outboxes of a fleet.
type question[T any] struct {
	// what labels the progress bar. Empty means none.
	what    string
	timeout time.Duration
	ask     func(context.Context, *admin.Admin) (T, error)
}

// askAll asks all outboxes side by side. One that fails does not hide the others.
func askAll[T any](ctx context.Context, a *app, f *cli.Fleet, what string, ask func(context.Context, *admin.Admin) (T, error)) answers[T] {
	return question[T]{what: what, ask: ask}.put(ctx, a, f, f.Members(), f.Unsearched())
}

func (q question[T]) put(ctx context.Context, a *app, f *cli.Fleet, members []*admin.Admin, unsearched []admin.Failure) answers[T] {
	cfg, finish := a.list.bounds(), func() {}
	if cfg.Timeout, cfg.Unsearched = q.timeout, unsearched; q.what != "" && len(members) > 1 {
		cfg.Progress, finish = render.Progress(a.Stderr, q.what)
	}
	got := admin.Ask(ctx, members, cfg, q.ask)
	finish()

	all := answers[T]{Databases: []T{}, Errors: []databaseError{}}
	for _, u := range unsearched {
		all.Errors = append(all.Errors, databaseError{u.Name, u.Err.Error()})
	}
	several := f.Several() || len(members) > 1
	answered := slices.ContainsFunc(got, func(answer admin.Answer[T]) bool { return answer.Err == nil })
	for _, answer := range got {
		switch one := answer.Admin; {
		case errors.Is(answer.Err, admin.ErrInvalid) && !answered:
			return answers[T]{err: answer.Err}
		case answer.Err != nil:
			all.Errors = append(all.Errors, databaseError{one.Name(), answer.Err.Error()})
		default:
			all.Databases = append(all.Databases, answer.Value)
			all.rows = append(all.rows, render.Row[T]{Name: render.When(several, one.Name()), Entry: one.Entry(), Schema: one.Schema(), Value: answer.Value})
		}
	}
	if failures := admin.Failures(got, unsearched...); several {
		all.err = a.describe(f, failures)
	} else if len(failures) > 0 {
		all.err = cli.Explained(members[0], failures[0].Err, "")
	}
	if len(members) > render.Few && !a.list.each {
		databases := render.Grouped(members, func(one *admin.Admin) string { return fmt.Sprintf("%p", one.DB()) })
		all.headline = render.Outboxes(len(members)) + " in " + render.Count(len(databases), "database") +
			render.When(len(all.rows) < len(members), fmt.Sprintf("; %d failed", len(members)-len(all.rows))) +
			render.When(len(unsearched) > 0, "; "+render.Count(len(unsearched), "pattern")+" could not be searched") + "."
	}
	return all
}

// describe gives a database that is down one line, and so too the outboxes of a long list that failed alike.
// The errors are text by then, since one outbox's refusal does not make the whole call a wrong one.
func (a *app) describe(f *cli.Fleet, failures []admin.Failure) error {
	groups := render.Grouped(failures, func(failure admin.Failure) string {
		if one := f.Member(failure.Name); one != nil && !failure.Down && !a.list.each && len(failures) > render.Few {
			return "like " + render.Shape(failure.Err.Error(), one.Schema())
		}
		return failure.Name
	})
	var (
		lines   []error
		advised = map[string]bool{}
	)
	for i, g := range groups {
		var names []string
		first := g[0]
		if i == render.MaxGroups && !a.list.each {
			for _, failure := range slices.Concat(groups[i:]...) {
				names = append(names, failure.Name)
			}
			return errors.Join(append(lines, fmt.Errorf("there are other errors in %s; --each or --json has them", text.Some(names)))...)
		}
		if len(g) > 1 || len(first.Outboxes) > 1 {
			for _, failure := range g {
				names = append(names, failure.Outboxes...)
			}
		}
		lines = append(lines, errors.New(first.Name+": "+first.Err.Error()+render.When(len(names) > 0, " ("+render.Outboxes(len(names))+": "+text.Some(names)+")")))
		if advice := first.Finding; advice.Check != "request" && !errors.Is(first.Err, context.Canceled) && (!first.Down || !advised[advice.Fix]) {
			advised[advice.Fix] = true
			step := cli.Addressed(advice.Fix, first.Name, "")
			if one := f.Member(first.Name); len(g) > 1 && one != nil {
				step = render.ForAll(advice.Fix, first.Name, one.Entry())
			}
			lines = append(lines, errors.New(advice.Text+" "+step))
		}
	}
	return errors.Join(lines...)
}

// A view shows answers as text: each by show or, for a long list, all by summary.
type view[T any] struct {
	show    func(*render.Page, T)
	summary func(*render.Page, []render.Row[T])
}

// sparse is the view for a command to which most outboxes of a long list have nothing to say.
func sparse[T any](show func(*render.Page, T), has func(T) bool, none string) view[T] {
	return view[T]{show, render.Sparse(show, has, render.Few, none)}
}

// print writes the answers as JSON or text, and returns the databases' errors.
func (all answers[T]) print(a *app, asJSON bool, v view[T]) error {
	if all.Databases == nil {
		return all.err
	}
	if asJSON {
		return errors.Join(a.printJSON(all), all.err)
	}
	return errors.Join(all.toPage(a, v).Print(a.Stdout), all.err)
}

func (all answers[T]) toPage(a *app, v view[T]) *render.Page {
	p := a.page()
	if all.headline == "" {
		for _, r := range all.rows {
			p.Section(r.Name)
			v.show(p, r.Value)
		}
		return p
	}
	if p.Line("%s", all.headline); len(all.rows) > 0 {
		v.summary(p, all.rows)
		p.SeeMore()
	}
	return p
}
