package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin"
)

// Audit writes a page of the audit log.
func (p *Page) Audit(list admin.AuditList) {
	rows := make([][]string, len(list.Entries))
	for i, e := range list.Entries {
		var facts []string
		for _, name := range slices.Sorted(maps.Keys(e.Detail)) {
			facts = append(facts, name+"="+Quote(e.Detail[name]))
		}
		rows[i] = []string{Number(e.ID), Stamp(e.At), e.Who + When(e.Who != e.Role, " as "+e.Role), string(e.Action), e.Kind + " " + e.Name,
			Clip(e.Subject, 60) + When(e.More > 0, fmt.Sprintf(" and %d more", e.More)), Clip(e.Why, 80), strings.Join(facts, " ")}
	}
	if p.table("ENTRY,TIME,WHO,ACTION,ON,ID,WHY,DETAIL", rows); len(rows) == 0 {
		p.Line("No entry matches.")
	}
	p.More(list.Next)
}
