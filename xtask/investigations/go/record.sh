source "$(dirname "$0")/../server.sh"

go_healthy() { healthy ./gateway; }
go_mutex() { planted /reindex 0.8 ./gateway; }
go_backend() { planted /stall 0.8 ./gateway; }

GOCACHE=$BUILDS/go go build -o gateway "$scenario/gateway.go"
cp gateway pricing
cp gateway reviews
./pricing 8001 &
others=$!
./reviews 8002 &
others+=,$!
record_rows "$@"
