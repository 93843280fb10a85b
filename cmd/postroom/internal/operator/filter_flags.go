package operator

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

// filterFlags pick cases.
type filterFlags struct {
	admin.Filter
	consumer, operation string
}

func (f *filterFlags) register(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	textFlag(flags, &f.Group, "group", "only this group, by its `id` in 'list --groups'")
	textFlag(flags, &f.Kind, "kind", "only this `kind`: "+strings.Join(state.KindCodes(), ", "))
	textFlag(flags, &f.State, "state", "cases in this `state`, or 'open' or 'any', in place of those that need a person")
	textFlag(flags, &f.consumer, "consumer", "only the consumer of this `name`")
	textFlag(flags, &f.operation, "operation", "only the operation of this `name`")
	textFlag(flags, &f.Topic, "topic", "only this `topic`")
	textFlag(flags, &f.ID, "id", "only this message `id`, or this key of an operation")
	keyFlags(cmd, &f.Key, "only messages with this `key`")
	textFlag(flags, &f.Type, "type", "only this event `type`")
	textFlag(flags, &f.Reason, "reason", "only this `reason`, such as attempts, too_large or unknown")
	textFlag(flags, &f.Error, "error", "only those whose last error contains this `text`")
	textFlag(flags, &f.Owner, "owner", "only those of this `owner`")
	boundFlag(flags, &f.From, &f.FromAgo, "from", "only those that arose at or after this `time`, or how long ago")
	boundFlag(flags, &f.To, &f.ToAgo, "to", "only those that arose before this `time`")
	cmd.MarkFlagsMutuallyExclusive("consumer", "operation")
	a.completeFlags(cmd)
}

func (f *filterFlags) filter() admin.Filter {
	filter := f.Filter
	filter.Name = cmp.Or(f.consumer, f.operation)
	return filter
}
