package operator

import "github.com/postroom/postroom/cmd/postroom/internal/render"

func (a *app) page() *render.Page {
	return &render.Page{Only: a.Database.Only, Schema: a.Database.Schema}
}

// print writes v as JSON, or else the page that show fills.
func (a *app) print(asJSON bool, v any, show func(*render.Page)) error {
	if asJSON {
		return a.printJSON(v)
	}
	p := a.page()
	show(p)
	return p.Print(a.Stdout)
}

func (a *app) printJSON(v any) error {
	data, err := render.JSON(v, "  ")
	if err == nil {
		_, err = a.Stdout.Write(data)
	}
	return err
}
