package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) destinationsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "destinations",
		Short: "List what this session may ask for",
		Args:  argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, _ []string) error {
			reply, err := c.API.ListDestinations(ctx, &pb.ListDestinationsRequest{})
			if err != nil {
				return err
			}
			if len(reply.GetDestinations()) == 0 {
				a.notef("The policy grants this agent nothing.")
			}
			return a.result(reply, destinationsText(reply.GetDestinations()))
		}),
	}
}

func destinationsText(list []*pb.Access) string {
	if len(list) == 0 {
		return ""
	}
	rows := [][]string{{"DESTINATION", "KIND", "HOSTS", "PORT", "TTL", "LOGIN", "COMMAND", "TERMS"}}
	for _, access := range list {
		d := access.GetDestination()
		port := ""
		if d.GetPort() != 0 {
			port = strconv.Itoa(int(d.GetPort()))
		}
		rows = append(rows, []string{
			d.GetName(), d.GetKind(), strings.Join(d.GetHosts(), ","), port,
			duration.Format(access.GetTtl().AsDuration()), access.GetLogin(), access.GetCommand(), termsText(access),
		})
	}
	return table(rows...)
}

// completeDestination gives the shell the names of the destinations that the home's session may ask for.
func (a *app) completeDestination(
	cmd *cobra.Command, args []string, _ string,
) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		_ = a.withClient(completeTimeout, func(ctx context.Context, c *client.Client, _ []string) error {
			reply, err := c.API.ListDestinations(ctx, &pb.ListDestinationsRequest{})
			for _, access := range reply.GetDestinations() {
				names = append(names, access.GetDestination().GetName())
			}
			return err
		})(cmd, args)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// termsText says which flags a request needs, and which conditions limit it.
func termsText(access *pb.Access) string {
	var list []string
	if access.GetWhyRequired() {
		list = append(list, "--why TEXT")
	}
	for _, p := range access.GetParams() {
		about := p.GetHint()
		if p.GetPinned() {
			about = strings.TrimSuffix("pinned, "+about, ", ")
		}
		flag := fmt.Sprintf("--param %s=%s", p.GetName(), strings.ToUpper(p.GetType()))
		if about != "" {
			flag += " (" + about + ")"
		}
		list = append(list, flag)
	}
	if access.GetWhen() != "" {
		list = append(list, access.GetWhen())
	}
	if access.GetConfirm() {
		list = append(list, "needs approval")
	}
	if access.GetQuota() > 0 {
		list = append(list, fmt.Sprint(access.GetQuota(), " per session"))
	}
	return strings.Join(list, "; ")
}
