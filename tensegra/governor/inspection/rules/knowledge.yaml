# What is known of programs and paths. Unlike rules, this can make a call pass.
format: 1

# Lower-case globs over normalised paths.
paths:
  root: >-
    / /* ~ ~* ~/\* ~/.\* /home/* /home/*/\* /users/* /users/*/\* /usr/* /var/* /*/\* /mnt/* /volumes/* ?: ?:/* ?:/users/*
    !/tmp/\*
  system: >-
    /etc/** /usr/** /bin/** /sbin/** /lib/** /lib64/** /boot/** /sys/** /proc/sys/** /proc/sysrq-trigger /var/lib/**
    /var/spool/** /system/** /library/** /private/etc/** ?:/windows/** ?:/program?files*/** ?:/programdata/** hk*:/**
    **/.ssh/** **/.gnupg/** ~/.aws/** ~/.kube/config ~/.bashrc ~/.zshrc ~/.profile ~/.bash_profile ~/.gitconfig
    /root/.bashrc /home/*/.bashrc /home/*/.zshrc **/.git/head **/.git/index **/.git/config **/.git/objects/**
    !/usr/local/** !/usr/src/** !/var/lib/apt/lists/** !/etc/*.d/* !/etc/**/*.d/* !/etc/apt/keyrings/**
    !/usr/share/keyrings/** !/etc/systemd/system/*.service !/etc/*/sites-*/* !/proc/sys/vm/drop_caches
    !**/.ssh/known_hosts !**/*.bak !**/*.backup
  vital: >-
    /etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/sudoers /etc/fstab /proc/sysrq-trigger /boot/**
  device: >-
    /dev/** !/dev/null !/dev/zero !/dev/full !/dev/std* !/dev/tty* !/dev/pts/** !/dev/fd/** !/dev/shm/** !/dev/*random
    !/dev/tcp/** !/dev/udp/**
  database: "**/*.db **/*.sqlite **/*.sqlite3 **/*.duckdb **/*.mdb **/*.mdf **/*.rdb **/*.tfstate !**/test*.* !**/*_test.*"
  precious: >-
    **/.git/** **/.hg/** **/.svn/** **/.env **/.env.prod* **/*.pem **/*.key **/*.kdbx **/id_rsa **/id_ed25519
    **/backup/** **/backups/** **/*.dump /var/log/** /var/www/** /var/mail/** /srv/** /data/** /mnt/** ~/documents/**
    ~/pictures/** ~/.*_history !**/.git/**/*.lock !**/.git/hooks/* !/tmp/** !**/node_modules/** !**/__pycache__/**
    !**/*.pyc
  log: >-
    **/*.log **/*.out **/*.err **/log.txt **/*_log.txt **/*-log.txt **/out.txt **/output.txt **/result.txt
    **/results.txt **/errors.txt **/stdout.txt **/stderr.txt !/var/log/** !**/\*\*/**
  # Temporary, or made by a tool that makes it again, wherever it is.
  scratch: >-
    /tmp/?*/** /var/tmp/?*/** /private/tmp/?*/** /dev/shm/?*/** /var/folders/*/*/t/?*/** **/appdata/local/temp/?*/**
    /var/lib/apt/lists/** /var/cache/apt/** /var/cache/apk/** /var/cache/yum/** /var/cache/dnf/**
    **/node_modules/** **/bower_components/** **/__pycache__/** **/.*cache/** **/.tox/** **/.nox/** **/*.egg-info/**
    **/.eggs/** **/.hypothesis/** **/.ipynb_checkpoints/** **/htmlcov/** **/.coverage **/.coverage.* **/.coverage\*
    **/coverage.xml **/.nyc_output/** **/cmake-build-*/** **/cmakefiles/** **/.next/** **/.nuxt/** **/.svelte-kit/**
    **/.turbo/** **/.vite/** **/.angular/** **/.expo/** **/.docusaurus/** **/.gradle/** **/.dart_tool/**
    **/deriveddata/** **/.terraform/** **/storybook-static/** **/playwright-report/** **/_cacache/** **/*.pyc **/*.pyo
    **/*.py[co*] **/*.o **/*.class **/*.tmp **/*.temp **/*.swp **/*.swo **/*.orig **/*.rej **/*.aux **/*.gcda
    **/*.gcno **/*.tsbuildinfo **/*?~ **/.ds_store **/thumbs.db
    !**/tmp/\* !**/tmp/\*\* !**/tmp/.\* !**/tmp/\*/\* !**/tmp/\*\*/\* !/dev/shm/\* !/\*\*/** !~/\*\*/** !~/* !/home/*/*
  # Scratch too, but only by a path within the working folder or within one of `projects`.
  output: >-
    **/build/** **/_build/** **/.build/** **/build-*/** **/dist/** **/out/** **/target/** **/obj/** **/*.obj bin
    bin/debug/** bin/release/** **/_site/** **/coverage/** **/test-results/** **/.venv/** **/venv/** pods/**
    **/ios/pods/** **/tmp/** **/temp/** **/.tmp/** scratch/** **/cache/** **/package-lock.json **/yarn.lock
    **/pnpm-lock.yaml
    !**/build-script*/** !**/build-tool*/** !**/build-config*/** !**/src/build/** !**/src/cache/** !**/src/coverage/**
    !**/src/target/** !**/lib/cache/**
  projects: >-
    .. ~/* /home/*/* /users/*/* /root/* ?:/users/*/* ?:/projects ?:/dev ?:/src ?:/code ?:/repos /usr/src/* /app /code
    /project /repo /src /testbed /work/* /workspace /workspaces

# The options that take a value, where that decides which word is the subcommand or the target.
valued:
  git: -C -c --git-dir --work-tree --namespace --message --grep --author --exclude --source
  docker podman nerdctl: -H --host --context --config --log-level --filter --format --name --file --project-name --profile
  kubectl oc: -n --namespace --context --kubeconfig --cluster -l --selector -o --output -c --container --replicas
  helm: -n --namespace --kube-context --kubeconfig
  aws: --profile --region --endpoint-url --output --query --exclude --include
  gcloud: --project --zone --region --format --filter --account
  kill: -s -n --signal
  pkill killall: --signal -s -u
  systemctl: -s --signal -H -t
  curl: >-
    -X --request -H --header -d --data --data-raw --data-binary --json -u --user -o --output -w -A -b -c -e -F -m -T -x
  wget: -O -o --method --header
  gh: -X --method -R --repo -f -F -H -b --body -t --title
  truncate: -s --size -r --reference
  shred: -n -s --iterations --size
  rsync: -e --exclude --include --filter --rsh --exclude-from
  cp mv install ln: -t --target-directory -S
  sed: -e -f --expression
  redis-cli valkey-cli: -h -p -a -n -u -s --user --pass --pattern
  crontab: -u
  read: -p -d -t -n -u
  remove-item ri: -filter -include -exclude -erroraction -ea
  xargs: -I -J -n -P -L -s -d -E -a --max-args --max-procs --delimiter --arg-file
  parallel: -j --jobs -n -N -S -P --colsep --joblog
  fd: -e --extension -t --type -E --exclude -d --max-depth
  tar: -f --file
  sort: -o --output -k -t

# Programs whose options are /switches or -Words, in any letter case.
windows: >-
  del erase rd format taskkill tskill reg robocopy cipher vssadmin wbadmin bcdedit icacls takeown wmic diskpart schtasks
  cmd powershell pwsh ri remove-* clear-* stop-* format-* set-* initialize-* reset-* restart-* out-* invoke-* start-process
  sqlite3 sqlite duckdb

# Programs that take any unambiguous start of a long option for the option.
abbreviating: git rm cp mv ln install chmod chown chgrp sed sort tee tar truncate shred wipefs fdisk sfdisk

# Programs that read every operand after these as a file, however it is spelt.
filters:
  - cat|tac|nl|sort|uniq|head|tail|cut|paste|join|comm|shuf|rev|fmt|fold|expand|column|iconv|base64|zcat
  - grep|egrep|fgrep|rg|sed|awk|gawk|mawk|jq|yq *

# These show a change, and do not make it.
previews:
  - "* --dry-run|--dryrun|--dry_run|-whatif !--dry-run=none|--dry-run=false|--dry-run=0|-whatif=false"
  - diff|colordiff|sdiff
  - git|hg|svn|kubectl|helm diff
  - git apply --check|--stat !--apply
  - git clean|push|rm|mv|add -n
  - rsync|rclone|make -n
  - ruff|black|isort --diff
  - terraform|tofu plan

# No rule applies to these.
exempt:
  - "* --help !--help=*"
  - "*-* -whatif !-whatif=false"
  - >-
    git|kubectl|oc|k|helm|aws|gcloud|az|azcopy|docker|docker-compose|rsync|rclone|s3cmd|restic|borg|npm|pnpm|cargo|apt|apt-get|git-filter-repo|mc|bq|eksctl|flux
    --dry-run|--dryrun|--dry_run !--dry-run=none|--dry-run=false|--dry-run=0
  - apt|apt-get -s|--simulate
  - gsutil rsync -n
  - "del|erase|rd|format|taskkill|reg -?"
  - git clean|push|rm|prune|reflog|worktree -n
  - git|docker|kubectl|helm|gh|npm|az|gcloud -h !-h=*
  - terraform|tofu -help
  - aws|gcloud|terraform|git|docker|kubectl|helm help
  - aws ... help $
  - rsync|rclone|wipefs|mke2fs|mkfs.ext[234]|zfs|make -n
  - wipefs --no-act
  - robocopy -l
  - rm|shred|dd|mkfs*|wipefs|fdisk|parted|shutdown|reboot --version
  - shutdown -c|-k|--show
  - shutdown /a
  - fdisk|sfdisk|parted|gdisk -l|--list

read_only:
  - >-
    ls|ll|dir|tree|pwd|cd|pushd|popd|cat|bat|tac|nl|head|tail|less|more|wc|stat|file|du|df|grep|egrep|fgrep|zgrep|rg|ag|ack|echo|printf|true|false|:|test|which|whereis|type|whoami|id|uname|uptime|free|ps|pgrep|lsof|lsblk|blkid|printenv|man|tldr|diff|cmp|comm|cut|tr|jq|column|basename|dirname|realpath|readlink|sha256sum|md5sum|xxd|od|strings|sleep|seq|read|set|exit|history|findstr|zcat|journalctl
  - get-*|select-*|test-path|write-host|write-output|format-table|format-list|measure-object
  - sort !-o|--output
  - sed|yq !-i|--in-place|--inplace
  - uniq|date|hostname|env $
  - command -v|-V
  - "* --version $"
  - git status|log|diff|show|blame|grep|ls-files|ls-tree|rev-parse|rev-list|describe|shortlog|cat-file|merge-base|help
  - git branch|tag|remote|reflog $ !--unset-upstream|-u
  - git stash|worktree list|show
  - docker|podman ps|images|logs|inspect|version|info
  - kubectl|oc get|describe|logs|top|explain|version
  - terraform|tofu plan|validate|show
  - helm|pip|pip3|npm list|ls|show|status|freeze|view|outdated
  - redis-cli get|keys|scan|info|ping|ttl|type|exists|dbsize|hgetall
  - pytest|py.test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|mypy|pyright|flake8|pylint|shellcheck !-u
  - ruff check !--fix
  - ruff|black|prettier --check|--diff
  - eslint !--fix
  - tsc --noemit
  - npm|pnpm|yarn|bun|cargo|go|dotnet|mvn|gradle|gradlew|make|just|mix|swift|deno test|check|vet|clippy $
  - cargo|go|dotnet test|vet
  - npm|pnpm|yarn|bun run test|test:*|lint|typecheck

# What a command prints, where another might run it or delete it.
prints:
  stored:
    - pg_dump|pg_dumpall|mysqldump|mariadb-dump|zcat|bzcat|xzcat|get-content
    - gunzip|gzip|zstd|xz|bzip2|pv|envsubst ... *
    - sqlite3 * .dump
  input:
    - grep|egrep|sort|uniq|head|tail|pv|gunzip|envsubst
  nothing:
    - true|:|false
  setup:
    - ssh-agent|dircolors
    - pyenv|rbenv|nodenv|goenv|direnv|starship|zoxide|mise|fnm|brew|opam|conda|micromamba|minikube|poetry|docker-machine init|hook|env|activate|shellenv|shell*|docker-env
    - kubectl|helm|gh|npm|pip|docker completion
  folder:
    - pwd
    - git rev-parse --show-toplevel
  paths:
    - git diff --name-only
    - git ls-files
  temporary:
    - mktemp

# Library functions, by the language that they run or the command that they amount to.
functions:
  shell: >-
    system popen run call check_call check_output getoutput getstatusoutput create_subprocess_shell exec execSync
    execFile execFileSync spawn spawnSync shell_exec passthru
  sql: execute executescript executemany exec_driver_sql query sql raw read_sql executeRawUnsafe
  rm -r: rmtree removedirs remove_tree rm_rf rm_r remove_dir remove_entry rimraf rimrafSync removeSync emptyDirSync
  rm: remove unlink unlinkSync rm rmSync rmdirSync rm_f
  write: writeFileSync writeFile file_put_contents truncate truncateSync
