package operator

import (
	"errors"
	"fmt"
	"sync"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

// answers is the JSON of a command that asks every database.
type answers[T any] struct {
	Databases []T             `json:"databases"`
	Errors    []databaseError `json:"errors"`

	names []string // of Databases, or empty strings if only one was asked
	err   error
}

type databaseError struct {
	Database string `json:"database"`
	Error    string `json:"error"`
}

// askAll asks the databases side by side. One that fails does not hide the others.
func askAll[T any](admins []*admin.Admin, ask func(*admin.Admin) (T, error)) answers[T] {
	values, errs := make([]T, len(admins)), make([]error, len(admins))
	var asking sync.WaitGroup
	for i, one := range admins {
		asking.Go(func() { values[i], errs[i] = ask(one) })
	}
	asking.Wait()
	all := answers[T]{Databases: []T{}, Errors: []databaseError{}}
	for i, one := range admins {
		name := ""
		if len(admins) > 1 {
			name = one.Name()
		}
		switch {
		case errors.Is(errs[i], admin.ErrInvalid):
			return answers[T]{err: errs[i]}
		case errs[i] == nil:
			all.Databases, all.names = append(all.Databases, values[i]), append(all.names, name)
			continue
		}
		all.Errors = append(all.Errors, databaseError{one.Name(), errs[i].Error()})
		errs[i] = cli.Explained(one, errs[i], name)
		if name != "" {
			errs[i] = fmt.Errorf("%s: %w", name, errs[i])
		}
	}
	all.err = errors.Join(errs...)
	return all
}

// print writes the answers as JSON or by show, and returns the databases' errors.
func (all answers[T]) print(a *app, asJSON bool, show func(*render.Page, T)) error {
	if all.Databases == nil {
		return all.err
	}
	if asJSON {
		return errors.Join(a.printJSON(all), all.err)
	}
	return errors.Join(all.toPage(a, show).Print(a.Stdout), all.err)
}

func (all answers[T]) toPage(a *app, show func(*render.Page, T)) *render.Page {
	p := a.page()
	for i, v := range all.Databases {
		if p.Database = all.names[i]; p.Database != "" {
			p.Gap()
			p.Line("== %s ==", p.Database)
		}
		show(p, v)
	}
	return p
}

func (a *app) page() *render.Page {
	return &render.Page{Only: a.Database.Only, Schema: a.Database.Schema}
}

// print writes v as JSON, or else the page that show fills.
func (a *app) print(asJSON bool, v any, show func(*render.Page)) error {
	if asJSON {
		return a.printJSON(v)
	}
	p := a.page()
	show(p)
	return p.Print(a.Stdout)
}

func (a *app) printJSON(v any) error {
	data, err := render.JSON(v, "  ")
	if err == nil {
		_, err = a.Stdout.Write(data)
	}
	return err
}
