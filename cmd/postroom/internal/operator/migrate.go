package operator

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/migrations"
)

func (a *app) migrateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "migrate", Short: "Create, upgrade or remove Postroom's schema"}
	cmd.AddCommand(a.overList(a.migrateUp()), a.migrateDown(), a.overList(a.migrateStatus()), a.migratePrint(), a.migrateGrants())
	return cmd
}

// A schemaState is one outbox's part of the JSON for a list.
type schemaState struct {
	Database string `json:"database"`
	Schema   string `json:"schema"`
	migrations.State
	// Changed is whether the version is another than before the call.
	Changed bool `json:"changed"`
}

// A schemaChange is what a subcommand does to each schema. The zero value does nothing.
type schemaChange struct {
	do func(context.Context, *admin.Admin, migrations.Config) error
	// destroys means that it works on one outbox only, never on a list.
	destroys bool
}

// migrateStep builds a subcommand that makes a change, if given one, and prints the schemas' states.
func (a *app) migrateStep(cmd *cobra.Command, change schemaChange) *cobra.Command {
	var asJSON, dryRun, inList bool
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	if change.do != nil {
		cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the schema's state and change nothing")
	}
	step := func(ctx context.Context, one *admin.Admin) (s schemaState, err error) {
		s, cfg := schemaState{Database: one.Name(), Schema: one.Schema()}, migrations.Config{Schema: one.Schema(), Logger: a.Log}
		read, reads := migrations.Status, change.do == nil || dryRun
		if inList {
			cfg.Logger = a.Log.With("database", one.Name())
		}
		if inList || reads { // one schema's migration waits for its locks
			read = statusInTime
		}
		if s.State, err = read(ctx, one.DB().DB, cfg); err != nil || reads || inList && s.Version == s.Latest {
			return s, err
		}
		before := s.Version
		if err := change.do(ctx, one, cfg); err != nil {
			return s, err
		}
		s.State, err = migrations.Status(ctx, one.DB().DB, cfg)
		s.Changed = s.Version != before
		return s, err
	}
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.WithFleet(cmd.Context(), nil, func(fleet *cli.Fleet) error {
			one, several := fleet.One()
			switch {
			case several != nil && change.destroys:
				return several
			case several != nil:
				inList = true
				return askAll(cmd.Context(), a, fleet, "migrate", step).print(a, asJSON, view[schemaState]{showSchema, showSchemas})
			}
			a.Database.Schema = one.Schema()
			if err := fleet.CheckPicked(cmd.Context()); err != nil {
				return err
			}
			s, err := step(cmd.Context(), one)
			if err != nil {
				return err
			}
			return a.print(asJSON, s.State, func(p *render.Page) { showSchema(p, s) })
		})
	}
	return cmd
}

func statusInTime(ctx context.Context, db *sql.DB, cfg migrations.Config) (migrations.State, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	s, err := migrations.Status(ctx, db, cfg)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("no answer in %v (look in pg_stat_activity for a lock): %w", statusTimeout, err)
	}
	return s, err
}

func showSchema(p *render.Page, s schemaState) {
	p.Line("Schema %s %s.", s.Schema, describeSchema(s.State))
}

func showSchemas(p *render.Page, rows []render.Row[schemaState]) {
	if changed := slices.DeleteFunc(slices.Clone(rows), func(r render.Row[schemaState]) bool { return !r.Value.Changed }); len(changed) > 0 {
		p.Line("Migrated %s: %s.", render.Outboxes(len(changed)), render.Names(changed))
	}
	for _, g := range render.Grouped(rows, func(r render.Row[schemaState]) string { return describeSchema(r.Value.State) }) {
		p.Step("In %s (%s), the schema %s.", render.Outboxes(len(g)), render.Names(g), describeSchema(g[0].Value.State))
	}
}

func describeSchema(s migrations.State) string {
	switch {
	case s.Version == 0:
		return "is not installed; `postroom migrate up` installs it"
	case s.Version < s.Latest:
		return fmt.Sprintf("is at version %d; `postroom migrate up` takes it to %d", s.Version, s.Latest)
	case s.Version == s.Latest:
		return fmt.Sprintf("is up to date, at version %d", s.Version)
	case s.Usable:
		return fmt.Sprintf("is at version %d, newer than this build's %d and compatible with it", s.Version, s.Latest)
	}
	return fmt.Sprintf("is at version %d, too new for this build's %d; upgrade Postroom", s.Version, s.Latest)
}

func (a *app) migrateUp() *cobra.Command {
	return a.migrateStep(&cobra.Command{
		Use:   "up",
		Short: "Apply the missing migrations; safe to run from every replica at once",
		Example: `  postroom migrate up --database-url postgresql://app@localhost/shop
  postroom migrate up --database-url 'eu:tenant_*=postgresql://app@db1/app'`,
	}, schemaChange{do: func(ctx context.Context, one *admin.Admin, cfg migrations.Config) error {
		return migrations.Up(ctx, one.DB().DB, cfg)
	}})
}

func (a *app) migrateDown() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Remove all of Postroom's tables and functions",
		Long: `Remove all of Postroom's tables and functions, with the ids that consumers deduplicate by
and the audit log. It refuses while a message is undelivered or an operation is unresolved.
It works on one outbox, never on a list.`,
		Example: "  postroom migrate down",
	}
	force := cmd.Flags().Bool("force", false, "remove them even if that loses unfinished work")
	return a.migrateStep(cmd, schemaChange{destroys: true, do: func(ctx context.Context, one *admin.Admin, cfg migrations.Config) error {
		err := migrations.Down(ctx, one.DB().DB, cfg, *force)
		if errors.Is(err, migrations.ErrUnfinished) {
			return fmt.Errorf("%w with --force", err)
		}
		return err
	}})
}

func (a *app) migrateStatus() *cobra.Command {
	return a.migrateStep(&cobra.Command{
		Use:     "status",
		Short:   "Show the schema's version",
		Example: "  postroom migrate status --json",
	}, schemaChange{})
}

func (a *app) migratePrint() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "print",
		Short:   "Print the migrations as SQL, for your own migration tool to run in a transaction",
		Example: "  postroom migrate print > db/migrations/0042_postroom.up.sql",
		Args:    cobra.NoArgs,
	}
	from := cmd.Flags().Int("from", 0, "print only the migrations after this `version`")
	cmd.RunE = func(*cobra.Command, []string) error {
		script, err := migrations.SQL(migrations.Config{Schema: a.Database.Schema}, *from)
		if err != nil {
			return cli.Usage(err)
		}
		_, err = fmt.Fprint(a.Stdout, script)
		return err
	}
	return cmd
}
