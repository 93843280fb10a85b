package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

var (
	kafkaReleases = map[string]string{"4": "4.4.0", "3.9": "3.9.1"}
	fullVersion   = regexp.MustCompile(`^\d+\.\d+\.\d+$`)
)

const kafkaPOM = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>postroom</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>%[1]s</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>%[1]s</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
`

// KafkaJars returns the folder with the jars of a [KafkaConfig.Version], in the user's cache.
// The first call fetches them from Maven Central with mvn.
func KafkaJars(ctx context.Context, version string) (string, error) {
	version = cmp.Or(version, os.Getenv("POSTROOM_KAFKA_VERSION"), "4")
	version = cmp.Or(kafkaReleases[version], version)
	if !fullVersion.MatchString(version) {
		return "", fmt.Errorf("the Kafka version is %q; use 4, 3.9, or a full one such as 4.1.0", version)
	}
	// The tools of 3.9 bring a second logger, which would print nothing.
	return mavenJars(ctx, "kafka-"+version, fmt.Sprintf(kafkaPOM, version), "-DexcludeArtifactIds=slf4j-reload4j")
}

// FetchJars fetches all that the tests would on first use. Two Mavens must not write to one repository at a time,
// so call it before tests that run side by side.
func FetchJars(ctx context.Context) error {
	for version := range kafkaReleases {
		if _, err := KafkaJars(ctx, version); err != nil {
			return err
		}
	}
	if _, err := debeziumJars(ctx); err != nil {
		return err
	}
	_, err := registryJars(ctx)
	return err
}

// mavenJars returns the cached folder of that name, which holds the dependencies of pom less those excluded.
func mavenJars(ctx context.Context, name, pom, exclude string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	jars := filepath.Join(cache, "postroom", name)
	if _, err := os.Stat(jars); err == nil {
		return jars, nil
	}
	if _, err := exec.LookPath("mvn"); err != nil {
		return "", errors.New("mvn is not on the PATH; install Maven, which fetches the jars once")
	}
	if err := os.MkdirAll(filepath.Dir(jars), 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(filepath.Dir(jars), "fetching-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), []byte(pom), 0o644); err != nil {
		return "", err
	}
	mvn := exec.CommandContext(ctx, "mvn", "-q", "-B", "dependency:copy-dependencies",
		"-DincludeScope=runtime", exclude, "-DoutputDirectory=lib")
	mvn.Dir = work
	// Maven ends before Java's optimizing compiler has paid for itself.
	mvn.Env = append(os.Environ(), "MAVEN_OPTS=-XX:TieredStopAtLevel=1 "+os.Getenv("MAVEN_OPTS"))
	if out, err := mvn.CombinedOutput(); err != nil {
		return "", fmt.Errorf("fetch %s: %w\n%s", name, err, out)
	}
	// The folder appears whole or not at all. Another process may have got there first.
	if err := os.Rename(filepath.Join(work, "lib"), jars); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return jars, nil
}
