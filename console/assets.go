package console

import (
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"slices"
)

var (
	//go:embed assets/console.css
	styleSheet []byte
	//go:embed assets/map.css
	mapStyles []byte
	//go:embed assets/search.css
	searchStyles []byte
	//go:embed assets/fleet.css
	fleetStyles []byte
	//go:embed assets/console.js
	script []byte
	//go:embed assets/icon.svg
	icon []byte
)

// An asset's URL holds its digest, so a browser may keep it for good.
type asset struct {
	body                []byte
	contentType, digest string
}

var assets = map[string]asset{
	"console.css": newAsset(slices.Concat(styleSheet, mapStyles, searchStyles, fleetStyles), "text/css; charset=utf-8"),
	"console.js":  newAsset(script, "text/javascript; charset=utf-8"),
	"icon.svg":    newAsset(icon, "image/svg+xml"),
}

func newAsset(body []byte, contentType string) asset {
	sum := sha256.Sum256(body)
	return asset{body, contentType, hex.EncodeToString(sum[:6])}
}

func assetURL(name string) string { return link(name, "v", assets[name].digest) }

func (a asset) serve(r *request) error {
	r.w.Header().Set("Content-Type", a.contentType)
	// In a rolling deploy, another version's page may ask this process.
	if r.Form.Get("v") == a.digest {
		r.w.Header().Set("Cache-Control", "private, max-age=31536000, immutable")
	}
	_, _ = r.w.Write(a.body) // nobody is left to tell
	return nil
}
