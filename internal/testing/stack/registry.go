package stack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/internal/devserver"
)

// RegistryVersion is the release of Apicurio Registry that [StartRegistry] runs.
const RegistryVersion = "2.3.1.Final"

const registryPOM = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>postroom</groupId><artifactId>registry</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>io.apicurio</groupId><artifactId>apicurio-registry-app</artifactId><version>` + RegistryVersion + `</version>
      <type>tar.gz</type><classifier>all</classifier>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
`

const registryApp = "apicurio-registry-app-" + RegistryVersion

func registryJars(ctx context.Context) (string, error) {
	return mavenJars(ctx, registryApp, registryPOM, "-DexcludeTransitive=true")
}

// Registry is a real schema registry, Apicurio's, with its schemas in memory. It differs from Confluent's: it has
// no GUIDs, checks no compatibility until a subject is given a rule, and takes a JSON Schema only with "$schema".
type Registry struct {
	dir, url string
	process  *devserver.Process
}

// StartRegistry starts a registry and waits until it answers. It needs Java, and Maven on first use.
func StartRegistry(ctx context.Context) (*Registry, error) {
	r := &Registry{}
	if err := r.start(ctx); err != nil {
		r.Close()
		return nil, fmt.Errorf("start the schema registry: %w", err)
	}
	return r, nil
}

func (r *Registry) start(ctx context.Context) error {
	fetched, err := registryJars(ctx)
	if err != nil {
		return err
	}
	if r.dir, err = os.MkdirTemp("", "postroom-registry-"); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "tar", "-xzf", filepath.Join(fetched, registryApp+"-all.tar.gz"), "-C", r.dir).CombinedOutput(); err != nil {
		return fmt.Errorf("unpack it: %w\n%s", err, out)
	}
	port, err := devserver.FreePort()
	if err != nil {
		return err
	}
	r.url = "http://" + devserver.Loopback(port) + "/apis/ccompat/v6"
	client, err := sr.NewClient(sr.URLs(r.url))
	if err != nil {
		return err
	}
	cmd := exec.Command("java", "-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.io.tmpdir="+r.dir,
		"-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port="+strconv.Itoa(port), "-jar", registryApp+"-runner.jar")
	cmd.Dir = r.dir
	r.process, err = devserver.StartServer(ctx, cmd, syscall.SIGKILL, func(ctx context.Context) error {
		_, err := client.Subjects(ctx)
		return err
	})
	return err
}

// URL is where the registry serves Confluent's API.
func (r *Registry) URL() string { return r.url }

// Process is the registry's JVM.
func (r *Registry) Process() *devserver.Process { return r.process }

// Close kills the registry and removes its files.
func (r *Registry) Close() {
	if r.process != nil {
		r.process.Kill()
	}
	if r.dir != "" {
		_ = os.RemoveAll(r.dir)
	}
}
