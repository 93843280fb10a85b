package operator

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire/text"
)

var jobNames = strings.Join(grants.Jobs, ", ")

func (a *app) migrateGrants() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grants ROLE --for JOB,...",
		Short: "Print the GRANTs that a role needs, and no more",
		Long: `Print the GRANTs that a role needs for its jobs, for the schema's owner to run. It does not connect.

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
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		role := args[0]
		schema, err := pgschema.Parse(a.Database.Schema)
		switch {
		case err != nil:
			return cli.Usage(err)
		case len(*jobs) == 0:
			return cli.Usagef("give --for with any of: %s", jobNames)
		case role == "" || len(role) > 63 || role != text.Printable(role):
			return cli.Usagef("a role's name has 1 to 63 bytes of printable text")
		}
		script, err := grants.Script(schema, role, *jobs...)
		if err != nil {
			return cli.Usage(err)
		}
		_, err = fmt.Fprint(a.Stdout, script)
		return err
	}
	return cmd
}
