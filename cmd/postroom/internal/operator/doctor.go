package operator

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the database, privileges, processes and Kafka, and say how to fix what is wrong",
		Long: `Check the schema's version, a role's privileges, durability, poolers, transactions that hold back
vacuum and the running processes. With --brokers, also check the brokers, missing topics, replication,
changed partition counts and the inbox's retention against the topic's.

It changes nothing. The exit code is 1 if there is a fault, and 0 if there are only warnings.`,
		Example: `  postroom doctor --brokers kafka-1:9092
  postroom doctor --role billing_app --for enqueue,consumer,once`,
		Args: cobra.NoArgs,
	}
	var (
		c admin.Checkup
		k cli.KafkaFlags
	)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	textFlag(cmd.Flags(), &c.Role, "role", "check the privileges of this `role`, in place of your own")
	cmd.Flags().StringSliceVar(&c.Jobs, "for", nil, "`jobs` that the role must be able to do: "+jobNames)
	cmd.Flags().StringSliceVar(&c.Topics, "topic", nil, "also check these `topics`")
	cmd.Flags().DurationVar(&c.OldTransaction, "old-transaction", 0, "name transactions older than this (default 5m)")
	k.Register(cmd.Flags())
	a.completeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.WithFleet(cmd.Context(), &k, func(fleet *cli.Fleet) error {
			all := askAll(cmd.Context(), a, fleet, "doctor", func(ctx context.Context, one *admin.Admin) (admin.Report, error) { return one.Doctor(ctx, c) })
			err := all.print(a, *asJSON, view[admin.Report]{func(p *render.Page, r admin.Report) { p.Findings(r.Findings) }, (*render.Page).Reports})
			if err == nil && slices.ContainsFunc(all.Databases, func(r admin.Report) bool { return !r.Healthy }) {
				return errors.New("there are faults")
			}
			return err
		})
	}
	return cmd
}
