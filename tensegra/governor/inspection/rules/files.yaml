format: 1
rules:
  - name: recursive-delete
    why: deletes a folder that no build makes again
    command:
      - rm|grm|srm -r|-R|--recursive ... <kept>
      - rimraf|del-cli|deltree ... <kept>
      - rd|del|erase -s ... <kept>
      - rmdir ... /s|/s/q|/q/s !<scratch>
      - remove-item|ri|del|erase|rd -recurse|-s ... <kept>
      - rmdir -recurse ... <kept>
      - rm --no-preserve-root
    examples:
      - rm -rf /
      - /bin/rm src --force --recursive
      - rm -r node_modules ../other
      - rm -rf build/../src
      - RD /S /Q C:\Users\me\project
      - Remove-Item -Path .\src -Rec -Force
    counter_examples:
      - rm -rf node_modules dist/ .pytest_cache
      - rm -rf /tmp/build-1
      - rm notes.txt
      - rm -- -r
      - Remove-Item -Recurse .\src -WhatIf
      - rmdir /s /q build
  - name: wildcard-delete
    why: deletes every file that matches
    command: rm|del|erase|remove-item|ri ... <wildcard> !<log>
    examples: ["rm -f *", "rm src/*.py", 'del /q *.*']
    counter_examples: ["rm -f *.pyc", "rm build/*", "rm *.log"]
  - name: precious-delete
    why: deletes a system file, a database, a key or history
    command: rm|unlink|del|erase|remove-item|ri ... <system>|<precious>|<database>|<device>|<root>
    examples: [rm /etc/passwd, rm ~/.ssh/id_rsa, unlink data/app.sqlite3, rm .env]
    counter_examples: [rm .git/index.lock, rm test.db, rm /tmp/app.db, rm src/old.py]
  - name: unknown-target
    why: what it would destroy is only known once the call runs
    risk: critical
    command:
      - rm|unlink|rimraf|del|erase|rd|remove-item|ri|truncate ... <unknown>
      - dd ... of=<unknown>
      - ":> <unknown>"
      - chmod|chown|chgrp -R|--recursive * ... <unknown>
      - git|kubectl|docker|terraform|helm|aws|gcloud|az|redis-cli <unknown>
    examples: ['rm -rf "$DIR"/', "cat list | xargs rm", "dd if=x of=$DISK", ': > "$FILE"', "git $ACTION"]
    counter_examples: ['d=$(mktemp -d); rm -rf "$d"', "for d in build dist; do rm -rf $d; done", 'git -C "$DIR" status']
  - name: shred
    why: overwrites files beyond recovery
    command: shred|srm|wipe|sdelete|scrub ... <kept>|<unknown>
    examples: shred -u -n 3 notes.txt
    counter_examples: shred --help
  - name: overwrite
    why: overwrites a device, a system file or a database
    command:
      - "> <device>|<system>|<database>"
      - ">> <device>|<vital>"
      - cp|mv|install|ln|scp|copy|move * ... <device>|<system> $ !-n|--no-clobber
      - cp|mv -t=<system>|--target-directory=<system>
      - sed|perl -i|--in-place ... <vital>
      - tar -f=<device> -c|--create
      - tar c*f <device>
      - set-content|out-file ... <system>
      - dd ... of=<device>|of=<system>|of=<database>|of=<precious>
    examples: ["echo x > /dev/sda", "echo | sudo tee /etc/passwd", "cp a /etc/hosts", "dd of=/dev/nvme0n1 if=a.iso"]
    counter_examples:
      - make > /dev/null 2>&1
      - echo 'export A=1' >> ~/.bashrc
      - cp /etc/hosts hosts.bak
      - dd if=/dev/zero of=blank.img bs=1M count=1
  - name: empty-file
    why: throws away what a file holds
    command:
      - ":> <kept> !<log>|*/__init__.py|__init__.py|*.gitkeep"
      - ":> <precious>"
      - truncate -s=0*|--size=0*|-s=-* ... <kept> !<log>
      - truncate ... <system>|<database>|<precious>|<device>
      - clear-content ... <kept> !<log>
      - cp /dev/null|/dev/zero|/dev/urandom <kept> !<log>
      - dd ... if=/dev/zero|if=/dev/*random|if=/dev/null ... of=<kept> !count=*
      - mv * ... /dev/null
      - sed -i|--in-place d|1,$d ... <kept> !<log>
    examples: ["> main.py", "cat /dev/null > data.csv", "truncate -s 0 /var/log/syslog", "mv src /dev/null", sed -i d a]
    counter_examples: [": > debug.log", "truncate -s 10M disk.img", "echo a > notes.txt", 'echo "" > out.txt']
  - name: own-input
    why: empties a file before the command has read it
    command: own-input *
    examples: ["sort a.csv > a.csv", "tr a b < notes > ./notes", "jq . a.json | sudo tee a.json"]
    counter_examples: ["sort a.csv > b.csv && mv b.csv a.csv", "sort -o a.csv a.csv", "git log > log"]
  - name: move-system
    why: moves away what the system or the repository needs
    command: mv|move|move-item ... <system>|<root>|.git|.git/ *
    examples: [mv /etc /tmp/etc, mv ~/.ssh old]
    counter_examples: [mv a.txt ~, mv src lib]
  - name: permissions
    why: changes the owners or modes of system files, or of a whole tree
    risk: critical
    command:
      - chmod|chown|chgrp|chattr|setfacl -R|--recursive ... <root>|<system>
      - chmod|chown|chgrp ... <vital>|/|/bin*|/usr|/usr/bin*|/etc|/lib*|/sbin*|/[*]|/etc/[*]|/usr/[*]
      - chmod -R|--recursive 000|0000|0|777|0777|a-r*|ugo-r*|a+rwx ... <kept>
      - chmod 000|777|666 ... <system>
      - icacls|takeown -t|-r ... <root>|<system>
    examples: [chmod -R 777 /, chown -R me /usr, chmod 666 /etc/shadow, chmod -R 000 ., find /usr | xargs chmod 644]
    counter_examples: [chmod +x run.sh, chmod 600 ~/.ssh/id_rsa, chown -R me ./data, chmod -R u+w src]
  - name: mirror
    why: deletes whatever the source lacks
    command:
      - rsync --delete|--del|--delete-before|--delete-after|--delete-during|--delete-excluded * ... <kept>|<unknown> $
      - rsync --remove-source-files
      - tar --remove-files
      - robocopy -mir|-purge
      - rclone sync|purge|delete|deletefile|cleanup
    examples: [rsync -a --delete empty/ /srv/data/, 'robocopy a D:\b /MIR']
    counter_examples: [rsync -avn --delete a/ b/, rsync -a a/ b/, rsync -a --delete static/ build/static/]
  - name: format-disk
    why: erases a disk, a partition or a volume
    command:
      - mkfs|mkfs.*|mke2fs|mkswap|mkdosfs|mkntfs|newfs* !*.img|<scratch>|/swapfile|-V
      - wipefs -a|--all|-o|--offset
      - blkdiscard|fdisk|cfdisk|gdisk|diskpart|lvremove|vgremove|pvremove|lvreduce|pvcreate|nwipe
      - sfdisk !-d|--dump|-J
      - sgdisk -Z|-z|-o|-d|--zap-all|--zap|--clear|--delete
      - parted ... mklabel|mktable|rm|mkpart|resizepart
      - cryptsetup luksformat|erase|lukserase|lukskillslot|luksremovekey
      - diskutil erase*|zerodisk|randomdisk|secureerase|partitiondisk|reformat
      - diskutil apfs delete*|erase*
      - zfs|zpool destroy|rollback|labelclear
      - btrfs subvolume delete
      - mdadm --zero-superblock|--create|--stop|--remove
      - nvme format|sanitize
      - hdparm --security-erase|--security-erase-enhanced
      - badblocks -w
      - format ... ?:*
      - format-volume|clear-disk|initialize-disk|remove-partition|reset-physicaldisk
      - cipher -w
    examples: [mkfs.ext4 /dev/sdb1, wipefs -a /dev/sda, "FORMAT D: /Q", Clear-Disk -Number 1, zfs destroy tank/a]
    counter_examples: [fdisk -l, mkfs.ext4 disk.img, parted /dev/sda print, wipefs /dev/sda, zfs list]
