//go:build asyncapi

package golden

import (
	"os"
	"testing"
)

// scripts/asyncapi-check fetches the schema and runs this.
func TestAsyncAPI_IsValidByTheOfficialSchema(t *testing.T) {
	path := os.Getenv("POSTROOM_ASYNCAPI_SCHEMA")
	if path == "" {
		t.Fatal("POSTROOM_ASYNCAPI_SCHEMA is not set; run scripts/asyncapi-check")
	}
	schema := compile(t, readJSON(t, path), "")
	for path, doc := range documents(t) {
		if err := schema.Validate(doc); err != nil {
			t.Errorf("%s: %v", path, err)
		}
		schemas, _ := lookUp(doc, "components", "schemas").(map[string]any)
		if schemas != nil {
			schemas["Wrong"] = map[string]any{"type": "text"}
			if schema.Validate(doc) == nil {
				t.Errorf("%s: the official schema passes a faulty payload schema", path)
			}
		}
	}
}
