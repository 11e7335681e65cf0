# Programs that run something else. find, xargs, parallel and fd are in fanout.py.
format: 1
wrappers:
  - command: sudo|doas|pkexec|gsudo !-l|--list
    valued: -u -g -p -C -D -R -T -U -h --user --group --prompt --chdir
  - command: env
    valued: -u -C --unset --chdir
  - command: >-
      nohup|time|builtin|exec|setsid|stdbuf|unbuffer|busybox|toybox|caffeinate|chronic|fakeroot|unshare|nsenter|xvfb-run|systemd-run|proxychains|torsocks|coproc|call|start|wsl|winpty|cross-env|dotenv|noglob|nocorrect
    valued: -f -o -e -d -t -u --distribution
  - command: nice|ionice|strace|ltrace
    valued: -n -c -e -o -p
  - command: command !-v|-V
  - command: timeout|gtimeout|flock|chroot|taskset|chrt|gosu|su-exec|faketime *
    valued: -s -k -w --signal --kill-after
  - command: sshpass
    valued: -p -f
  - command: runuser -u
    valued: -u
  - command: npx|bunx|pnpx|uvx
    valued: -p --package --from --with
  - command:
      - uv|poetry|pipenv|pdm|hatch|rye|pipx|pixi|conda|mamba|micromamba|bundle|doppler|railway|op exec|run
      - npm|pnpm|yarn exec|dlx
    valued: -n -p --name --with --python --project --extra --group --directory --env-file
  # These run a package's script or program, so `shutdown` is not the system's.
  - command:
      - npm|pnpm|yarn run !shutdown|reboot|halt|poweroff
      - yarn|pnpm|bun !--version|shutdown|reboot|halt|poweroff
  - command: python|python[23]*|py -m
    valued: -W -X
  - command:
      - docker|podman|nerdctl|docker-compose|podman-compose|lxc|incus exec|run *
      - docker|podman container|compose exec|run *
    valued: -e -u -w -v -p -f -l -m --env --user --workdir --volume --publish --env-file --network --mount --platform
    elsewhere: true
  - command:
      - kubectl|oc exec|rsh|run|debug *
      - heroku run
      - aws-vault exec *
    valued: --image -a --app
    elsewhere: true

  - command: sh|bash|zsh|dash|ksh|ash|fish|csh|tcsh -c !-n
    runs: shell
    takes: next
    valued: -o -O
  - command:
      - sh|bash|zsh|dash|ksh|ash|fish|csh|tcsh !-c|-n|--version
      - source|.
    runs: shell
    takes: file input
    valued: -o -O
  - command: eval|watch
    runs: shell
    valued: -n --interval
  - command: trap
    runs: shell
    takes: next
  - command: su|runuser|script|flock|sg|nix-shell
    runs: shell
    takes: -c --command --run
  - command:
      - su !-c|--command
      - sudo -i|-s $
      - at|batch
    runs: shell
    takes: input
  - command: ssh|mosh|autossh|plink *
    runs: shell
    takes: rest input
    valued: -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w
    elsewhere: true
  - command: adb shell
    runs: shell
    valued: -s
    elsewhere: true
  - command:
      - gcloud compute ssh
      - vagrant ssh
      - fly|flyctl ssh
      - aws ecs execute-command
    runs: shell
    takes: --command -c -C
    elsewhere: true
  - command: ansible !-m=debug
    runs: shell
    takes: -a --args
    valued: -m
    elsewhere: true
  - command: tmux new|new-session|new-window|split-window|send-keys|send|run-shell
    runs: shell
    takes: each
    valued: -s -t -n -c
  - command: screen
    valued: -S
  - command:
      - git submodule foreach
      - git bisect run
    runs: shell
  - command: git rebase
    runs: shell
    takes: -x --exec

  - command: cmd
    runs: windows
  - command: powershell|pwsh !-file|-f
    runs: windows
    takes: rest input
    valued: -executionpolicy -ep -windowstyle -encodedcommand -enc -ec -e
  - command: powershell|pwsh
    runs: encoded-powershell
    takes: -encodedcommand -enc -ec -e
  - command: invoke-expression|iex
    runs: windows
    takes: rest input

  - command: psql|pgcli|usql
    runs: sql
    takes: -c --command input
    valued: -h -p -U -d -v -f -o -F -P
  - command: mysql|mariadb|mycli|cqlsh|cockroach|spark-sql|hive|beeline|trino|presto
    runs: sql
    takes: -e --execute input
    valued: -h -u -p -P -D -S
  - command: sqlite3|sqlite|duckdb|litecli *
    runs: sql
    takes: each -cmd -c input
    valued: -separator -init -nullvalue
  - command: sqlcmd|osql|snowsql|clickhouse-client|clickhouse|sqlplus|invoke-sqlcmd
    runs: sql
    takes: -Q -q --query -query input
    valued: -S -U -P -d
  - command:
      - bq|snow query|sql
      - turso db shell *
    runs: sql
    takes: each input
  - command:
      - wrangler d1 execute
      - aws athena|rds-data|redshift-data
      - heroku pg:psql
    runs: sql
    takes: --command -c --sql --query-string
  - command: redis-cli|valkey-cli $
    runs: redis
    takes: input

  - command: python|python[23]*|pypy*|py|ipython !-m|--version|-V
    runs: python
    takes: -c file input
    valued: -W -X
  - command:
      - python|python[23]* manage.py|*/manage.py shell
      - manage.py|django-admin shell
    runs: python
    takes: -c --command input
  - command: node|nodejs|bun|tsx|ts-node
    runs: script
    takes: -e -p --eval --print file input
  - command: ruby|perl|lua|rscript|julia|osascript
    runs: script
    takes: -e -E file input
  - command: php
    runs: script
    takes: -r file input
  - command:
      - awk|gawk|mawk !-f
      - deno eval
      - rails runner|r
    runs: script
    takes: next
    valued: -F -v -e
  - command: mongo|mongosh
    runs: script
    takes: --eval input
  - command: cypher-shell
    runs: script
    takes: each input
    valued: -u -p -a -d
