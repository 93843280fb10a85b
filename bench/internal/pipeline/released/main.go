// Released reads a plan as JSON, carries it out and prints the result. The benchmark builds it in a copy of the release.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/postroom/postroom/bench/internal/pipeline"
)

func main() {
	var plan pipeline.Plan
	if err := json.NewDecoder(os.Stdin).Decode(&plan); err != nil {
		log.Fatal(err)
	}
	result, err := pipeline.OnPgio(context.Background(), plan)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(result)
	}
	if err != nil {
		log.Fatal(err)
	}
}
