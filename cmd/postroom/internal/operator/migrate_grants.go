package operator

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/migrations"
)

var jobNames = strings.Join(grants.Jobs, ", ")

func (a *app) migrateGrants() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grants ROLE --for JOB,...",
		Short: "Print the GRANTs that a role needs, and no more",
		Long: `Print the GRANTs that a role needs for its jobs, for the schema's owner to run. It connects only
to find the schemas of a pattern, given by --schema or picked from a list by --database.

  enqueue   enqueue messages and cancel scheduled ones
  relay     run the relay
  consumer  run an inbox
  once      run operations
  alerter   send alerts
  reader    use the commands and the console without changing anything
  operator  use the commands and the console

Run them again after an upgrade that adds tables; 'postroom doctor' says when.`,
		Example: "  postroom migrate grants billing_app --for enqueue,consumer,once | psql -1 \"$OWNER_URL\"",
		Args:    cobra.ExactArgs(1),
	}
	jobs := cmd.Flags().StringSlice("for", nil, "the role's `jobs`, separated by commas")
	a.completeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		role := args[0]
		switch {
		case len(*jobs) == 0:
			return cli.Usagef("give --for with any of: %s", jobNames)
		case role == "" || len(role) > 63 || role != text.Printable(role):
			return cli.Usagef("a role's name has 1 to 63 bytes of printable text")
		}
		if _, err := grants.For(*jobs...); err != nil {
			return cli.Usage(err)
		}
		schemas, err := a.schemasToGrant(cmd.Context())
		if err != nil {
			return err
		}
		for _, name := range schemas {
			script, err := migrations.Grants(migrations.Config{Schema: name}, role, *jobs...)
			if err != nil {
				return cli.Usage(err)
			}
			if _, err := fmt.Fprint(a.Stdout, script); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

// schemasToGrant returns those of one database, since a script runs in one.
func (a *app) schemasToGrant(ctx context.Context) (schemas []string, _ error) {
	if !pgschema.IsPattern(a.Database.Schema) && (a.Database.Only == "" || !a.HasDatabases()) {
		return []string{a.Database.Schema}, nil
	}
	err := a.WithFleet(ctx, nil, func(fleet *cli.Fleet) error {
		if unsearched := fleet.Unsearched(); len(unsearched) > 0 {
			return a.describe(fleet, unsearched)
		}
		members := fleet.Members()
		for _, one := range members {
			if one.DB() != members[0].DB() {
				return cli.Usagef("a script is for one database; pick an entry with --database")
			}
			schemas = append(schemas, one.Schema())
		}
		return nil
	})
	return schemas, err
}
