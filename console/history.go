package console

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

type historyView struct {
	admin.HistoryStatus
	Database  string
	Databases []tab
	Choices   []state.Adoption
	Aside     admin.AsideList
	More      string
	Limit     int64 // of the count
}

func (v historyView) Reason() string { return state.Unadopted(v.Unadopted).Text() }

func (historyView) Evidence(l admin.Loss) string { return state.Evidence(l.Evidence).Text() }

// historyPage shows whether a database waits to be adopted, its losses, and what is set aside.
func historyPage(r *request) error {
	if chosen := r.scope(); len(chosen.members) > 0 && !chosen.many() {
		r.Form.Set("database", chosen.members[0].Name())
	}
	s, err := r.database()
	if err != nil {
		return err
	}
	status, err := s.Status(r.Context())
	if err != nil {
		return err
	}
	aside, err := s.Aside(r.Context(), admin.AsideFilter{}, admin.Page{After: r.Form.Get("after")})
	if err != nil {
		return err
	}
	r.noteDone()
	return r.show("history", page{Title: "Restores and copies", Section: "overview", Data: historyView{
		status.History, s.Name(), r.databaseTabs("history", false), state.Adoptions, aside, r.with("history", "after", aside.Next), status.CountLimit,
	}})
}

type adoptView struct {
	admin.Adoption
	Preview       admin.AdoptOutcome
	Meaning       string
	Fields        []field
	ToggleHolding string
}

func (r *request) readAdoption() (*admin.Admin, change, error) {
	s, err := r.database()
	in := reader{r: r}
	c := change{
		action: actionAdopt, intent: admin.Intent{Why: in.get("why"), Seen: in.time("seen")},
		adoption: admin.Adoption{As: admin.As(in.get("as")), Hold: parsed(&in, "hold", "true or false", strconv.ParseBool)},
	}
	return s, c, cmp.Or(err, in.err)
}

// adoptPage shows what an adoption would do, and asks why.
func adoptPage(r *request) error {
	s, c, err := r.readAdoption()
	if err != nil {
		return err
	}
	c.intent.DryRun = true
	preview, err := r.adopt(s, c)
	if err != nil {
		return err
	}
	how := c.adoption
	return r.show("adopt", page{Title: "Adopt as " + string(how.As), Section: "overview", Data: adoptView{
		Adoption: how, Preview: preview, Meaning: state.Adoption(how.As).Text(), ToggleHolding: r.with("adopt", "hold", strconv.FormatBool(!how.Hold)),
		Fields: fields("database", s.Name(), "as", string(how.As), "hold", strconv.FormatBool(how.Hold), "seen", iso(preview.At)),
	}})
}

func submitAdoption(r *request) error {
	if err := r.readForm(); err != nil {
		return err
	}
	s, c, err := r.readAdoption()
	if err != nil {
		return err
	}
	if c.intent.Seen.IsZero() {
		return refusef(http.StatusBadRequest, "This form did not come from a preview. Scripts use the JSON API.")
	}
	out, err := r.adopt(s, c)
	if err != nil {
		return err
	}
	back := link("history", "database", s.Name())
	if out.Changed == 0 {
		return r.show("outcome", page{Title: "Nothing was changed", Section: "overview", Status: http.StatusConflict, Data: outcomeView{out.Outcome, s.Name(), back}})
	}
	return r.redirect(link("history", "database", s.Name(), "done", strconv.FormatInt(out.Entry, 10)))
}
