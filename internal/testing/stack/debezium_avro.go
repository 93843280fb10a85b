package stack

import (
	"context"
	"strings"
)

// Confluent's own converter is not on Maven Central. Apicurio's is, and can write the same wire format.
const converterPOM = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>postroom</groupId><artifactId>converter</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>io.apicurio</groupId><artifactId>apicurio-registry-utils-converter</artifactId><version>` + RegistryVersion + `</version>
      <exclusions><exclusion><groupId>io.apicurio</groupId><artifactId>apicurio-registry-serdes-jsonschema-serde</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
`

func converterJars(ctx context.Context) (string, error) {
	return mavenJars(ctx, "avro-converter-"+RegistryVersion, converterPOM, "-DexcludeGroupIds=org.apache.kafka,org.slf4j")
}

// AvroConverter returns a connector's settings for keys and values in Avro, with their schemas in r.
// The worker needs [DebeziumConfig.Avro].
func (r *Registry) AvroConverter() map[string]string {
	settings := map[string]string{}
	for _, converter := range []string{"key.converter", "value.converter"} {
		settings[converter] = "io.apicurio.registry.utils.converter.AvroConverter"
		for name, value := range map[string]string{
			"url":           strings.Replace(r.url, "/ccompat/v6", "/registry/v2", 1),
			"auto-register": "true", "as-confluent": "true", "use-id": "contentId", "headers.enabled": "false",
		} {
			settings[converter+".apicurio.registry."+name] = value
		}
	}
	return settings
}
