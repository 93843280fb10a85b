package admin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/store/catalog"
	"github.com/postroom/postroom/internal/store/session"
)

func (d *doctor) checkPrivileges(tx *session.Tx) error {
	entered, err := catalog.MayEnter(tx, d.Role)
	if err != nil {
		return err
	}
	if entered == nil {
		d.add("privileges", Fault, d.Role, "Create it, then check it again for the GRANTs that it needs.", "There is no role %s.", d.Role)
		return nil
	}
	needed, lacking := map[string][]grants.Privilege{}, map[string][]grants.Privilege{}
	var able []string
	for _, job := range grants.Jobs {
		if needed[job], err = grants.For(job); err != nil {
			return err
		}
		if lacking[job], err = catalog.Lacking(tx, d.Role, needed[job]); err != nil {
			return err
		}
		if len(lacking[job]) == 0 && *entered {
			able = append(able, job)
		}
	}
	jobs := d.Jobs
	if len(jobs) == 0 {
		jobs = likeliestJob(needed, lacking, able)
	}
	from := len(d.findings)
	for _, job := range jobs {
		fix := grants.Statements(tx.Schema, d.Role, lacking[job])
		if !*entered {
			fix = append(grants.Entry(tx.Schema, d.Role), fix...)
		}
		if len(fix) > 0 {
			d.add("privileges", Fault, d.Role, "As the schema's owner, run:\n"+strings.Join(fix, "\n"), "Role %s lacks privileges for the job %s.", d.Role, job)
		}
	}
	if len(able) == 0 && len(jobs) == 0 {
		d.add("privileges", Fault, d.Role, fmt.Sprintf("Run doctor with --for and any of %s, which prints the GRANTs.", strings.Join(grants.Jobs, ", ")),
			"Role %s has the privileges for no job.", d.Role)
	}
	d.passed(from, "privileges", "Role %s can do these jobs: %s.", d.Role, strings.Join(able, ", "))
	return nil
}

// likeliestJob returns the job, if any, that best explains the rights to write that the role has beyond
// the jobs that it is able to do.
func likeliestJob(needed, lacking map[string][]grants.Privilege, able []string) (best []string) {
	explained := func(p grants.Privilege) bool {
		return p.Right == "SELECT" || slices.ContainsFunc(able, func(job string) bool {
			return slices.Contains(needed[job], p) || slices.Contains(needed[job], grants.Privilege{Table: p.Table, Right: p.Right})
		})
	}
	most := 0
	for _, job := range grants.Jobs {
		n := 0
		for _, p := range needed[job] {
			if !explained(p) && !slices.Contains(lacking[job], p) {
				n++
			}
		}
		if n > most {
			most, best = n, []string{job}
		}
	}
	return best
}
