package operator

import (
	"context"
	"errors"
	"fmt"

	"github.com/jmoiron/sqlx"
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/migrations"
)

func (a *app) migrateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "migrate", Short: "Create, upgrade or remove Postroom's schema"}
	cmd.AddCommand(a.migrateUp(), a.migrateDown(), a.migrateStatus(), a.migratePrint(), a.migrateGrants())
	return cmd
}

func (a *app) migrationConfig() migrations.Config {
	return migrations.Config{Schema: a.Database.Schema, Logger: a.Log}
}

// migrateStep builds a subcommand that makes a change, if given one, and prints the schema's state.
func (a *app) migrateStep(cmd *cobra.Command, change func(context.Context, *sqlx.DB) error) *cobra.Command {
	var asJSON, dryRun bool
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	if change != nil {
		cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the schema's state and change nothing")
	}
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.WithDatabase(func(db *sqlx.DB) error {
			if change != nil && !dryRun {
				if err := change(cmd.Context(), db); err != nil {
					return err
				}
			}
			current, err := migrations.Status(cmd.Context(), db.DB, a.migrationConfig())
			if err != nil {
				return err
			}
			if asJSON {
				return a.printJSON(current)
			}
			_, err = fmt.Fprintf(a.Stdout, "Schema %s %s.\n", a.Database.Schema, describeSchema(current))
			return err
		})
	}
	return cmd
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
		Use:     "up",
		Short:   "Apply the missing migrations; safe to run from every replica at once",
		Example: "  postroom migrate up --database-url postgresql://app@localhost/shop",
	}, func(ctx context.Context, db *sqlx.DB) error { return migrations.Up(ctx, db.DB, a.migrationConfig()) })
}

func (a *app) migrateDown() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Remove all of Postroom's tables and functions",
		Long: `Remove all of Postroom's tables and functions, with the ids that consumers deduplicate by
and the audit log. It refuses while a message is undelivered or an operation is unresolved.`,
		Example: "  postroom migrate down",
	}
	force := cmd.Flags().Bool("force", false, "remove them even if that loses unfinished work")
	return a.migrateStep(cmd, func(ctx context.Context, db *sqlx.DB) error {
		err := migrations.Down(ctx, db.DB, a.migrationConfig(), *force)
		if errors.Is(err, migrations.ErrUnfinished) {
			return fmt.Errorf("%w with --force", err)
		}
		return err
	})
}

func (a *app) migrateStatus() *cobra.Command {
	return a.migrateStep(&cobra.Command{
		Use:     "status",
		Short:   "Show the schema's version",
		Example: "  postroom migrate status --json",
	}, nil)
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
		script, err := migrations.SQL(a.migrationConfig(), *from)
		if err != nil {
			return cli.Usage(err)
		}
		_, err = fmt.Fprint(a.Stdout, script)
		return err
	}
	return cmd
}
