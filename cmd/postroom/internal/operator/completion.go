package operator

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
)

type lister func(context.Context, *admin.Admin) ([]cobra.Completion, error)

// complete offers what the databases list. A shell waits for it, so it gives up soon and in silence.
func (a *app) complete(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (found []cobra.Completion, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), wait.Brief(cmd.Context(), 2*time.Second))
		defer cancel()
		if a.Prepare(cmd, nil) == nil {
			_ = a.WithUnsearchedFleet(nil, func(fleet *cli.Fleet) error {
				fleet.Search(ctx)
				found = slices.Compact(slices.Sorted(slices.Values(slices.Concat(askAll(ctx, a, fleet, "", list).Databases...))))
				return nil
			})
		}
		// Some shells expand what they are offered, so a word that would need quotes is left out.
		return slices.DeleteFunc(found, func(c cobra.Completion) bool {
			word, _, _ := strings.Cut(c, "\t")
			return !strings.HasPrefix(word, typed) || !render.IsPlainWord(word)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

func fromStatus(names func(admin.Status) []string) lister {
	return func(ctx context.Context, one *admin.Admin) ([]cobra.Completion, error) {
		status, err := one.Status(ctx)
		return slices.DeleteFunc(names(status), func(name string) bool { return !render.IsPlainWord(name) }), err
	}
}

var (
	listConsumers = fromStatus(func(s admin.Status) (names []string) {
		for _, c := range s.Consumers {
			names = append(names, c.Name)
		}
		return names
	})
	listOperations = fromStatus(func(s admin.Status) (names []string) {
		for _, o := range s.Operations {
			names = append(names, o.Name)
		}
		return names
	})
	listTopics = fromStatus(func(s admin.Status) (names []string) {
		for _, t := range s.Topics {
			names = append(names, t.Name)
		}
		for _, c := range s.Consumers {
			names = append(names, c.Topics...)
		}
		return slices.Compact(slices.Sorted(slices.Values(names)))
	})
)

func listGroups(ctx context.Context, one *admin.Admin) (found []cobra.Completion, _ error) {
	list, err := one.Groups(ctx, admin.Filter{}, admin.Page{})
	for _, g := range list.Groups {
		found = append(found, cobra.CompletionWithDesc(g.ID, render.Count(g.Count, "case")+", "+g.Reason))
	}
	return found, err
}

// listRefs offers the cases that need a person and allow action, if one is given.
func listRefs(action admin.Action) lister {
	return func(ctx context.Context, one *admin.Admin) (found []cobra.Completion, _ error) {
		for _, kind := range state.KindCodes() {
			list, err := one.Cases(ctx, admin.Filter{Kind: admin.Kind(kind)}, admin.Page{})
			if err != nil {
				return nil, err
			}
			for _, c := range list.Cases {
				if (action == "" || slices.Contains(c.Actions, action)) && render.IsPlainWord(c.Ref) {
					found = append(found, cobra.CompletionWithDesc(c.Ref, c.Reason))
				}
			}
		}
		return found, nil
	}
}

func words(list ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(list, cobra.ShellCompDirectiveNoFileComp)
}

// completeFlags gives completion to those of the usual flags that cmd has.
func (a *app) completeFlags(cmd *cobra.Command) {
	for name, fn := range map[string]cobra.CompletionFunc{
		"consumer": a.complete(listConsumers), "operation": a.complete(listOperations), "topic": a.complete(listTopics),
		"group": a.complete(listGroups), "kind": words(state.KindCodes()...), "as": words("succeeded", "failed"), "for": words(grants.Jobs...),
		"state": words(append([]string{"open", "any"}, state.StateCodes()...)...),
	} {
		if cmd.Flags().Lookup(name) != nil {
			_ = cmd.RegisterFlagCompletionFunc(name, fn) // fails only if it has one already
		}
	}
}
