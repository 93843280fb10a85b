package console

import (
	"context"

	"github.com/postroom/postroom/admin"
)

type checksView struct {
	Databases []tab
	Reports   []answer[admin.Report]
}

func checksPage(r *request) error {
	reports, err := gather(r, r.scope(), func(ctx context.Context, s *admin.Admin) (admin.Report, error) {
		report, err := s.Doctor(ctx, admin.Checkup{})
		for i, f := range report.Findings {
			report.Findings[i].Fix = r.step(s.Name(), f.Fix)
		}
		return report, err
	})
	if err != nil {
		return err
	}
	return r.show("checks", page{Title: "Checks of the setup", Section: "overview", Data: checksView{r.databaseTabs("checks", true), reports}})
}
