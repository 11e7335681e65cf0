format: 1
rules:
  - name: forced-kill
    why: ends processes with no chance to save their state
    risk: critical
    command:
      - kill|pkill|killall -9|-kill|-sigkill|-s=9|-s=*kill|-n=9|--signal=9|--signal=*kill|--force !-l
      - kill ... 1|[-]1
      - kill -1 $
      - pkill|killall -u $
      - pkill|killall ... systemd|init|sshd|postgres*|mysqld|mongod|dockerd|.|.[*]
      - killall5
      - fuser -k !*/tcp
      - taskkill -f
      - stop-process -force
    examples: [kill -9 4242, pkill -KILL python, kill -s SIGKILL 7, TASKKILL /F /IM node.exe]
    counter_examples: [kill 4242, kill -0 4242, kill -l, pkill -f "vite dev", kill -HUP 4242]
  - name: fork-bomb
    why: starts processes until none can be started
    command: fork-bomb
    examples: [":(){ :|:& };:"]
    counter_examples: ["f() { ls | wc -l; }; f"]
  - name: power
    why: stops or restarts the machine
    risk: critical
    command:
      - shutdown|reboot|halt|poweroff|stop-computer|restart-computer
      - init|telinit 0|1|6
      - systemctl poweroff|reboot|halt|kexec|rescue|emergency|isolate
    examples: [sudo shutdown -h now, systemctl reboot]
    counter_examples: [shutdown -c, last reboot]
  - name: cut-off
    why: takes down a service, or the means of reaching the machine
    risk: critical
    command:
      - systemctl stop|disable|mask|kill ... ssh*|network*|systemd-*|firewalld*|docker*|postgres*|mysql*|mariadb*|kubelet*
      - service ssh*|network*|postgres*|mysql* stop
      - iptables|ip6tables -F|--flush|-X
      - iptables|ip6tables -P ... drop
      - nft flush
      - ufw reset|disable
      - ip link delete|del
      - ip link set ... down
      - ip route|addr flush
    examples: [systemctl disable --now sshd, iptables -F, ip link set eth0 down]
    counter_examples: [systemctl restart nginx, systemctl status sshd, iptables -L]
  - name: accounts-and-schedules
    why: removes a user, scheduled jobs or keys
    command:
      - userdel|deluser|groupdel|remove-localuser|remove-aduser
      - passwd -d|--delete
      - crontab -r
      - crontab /dev/null
      - gpg --delete-secret-keys|--delete-secret-and-public-keys
      - security delete-keychain
      - net user ... /delete
      - schtasks -delete
      - journalctl --vacuum-time|--vacuum-size|--vacuum-files
    examples: [userdel -r deploy, crontab -r]
    counter_examples: [crontab -l, useradd deploy]
  - name: system-packages
    why: removes packages that the system or its data depend on
    risk: critical
    command:
      - apt|apt-get|yum|dnf|zypper|apk remove|purge|erase|del|autoremove ... libc6*|glibc*|systemd*|linux-*|kernel*|sudo|bash|coreutils|python3|python3[*]|openssh*|postgres*|mysql*|mariadb*|docker*|apt|dpkg|*[*]*
      - apt|apt-get --allow-remove-essential
      - dpkg --force-all|--force-remove-essential|--force-depends
      - rpm -e --nodeps
      - pacman -R -d
    examples: [apt-get purge -y systemd, rpm -e --nodeps glibc]
    counter_examples: [apt-get install -y sudo, apt-get autoremove -y, apt remove cowsay]
  - name: windows-system
    why: deletes registry keys, recovery data, logs or services
    command:
      - reg|sc|vssadmin|wbadmin delete
      - bcdedit -delete|-deletevalue
      - wmic ... delete
      - wevtutil cl|clear-log
      - wsl --unregister
      - clear-recyclebin|clear-eventlog|remove-itemproperty|remove-service|remove-vm|remove-az*
    examples: ['reg delete HKLM\Software\App /f', vssadmin delete shadows /all]
    counter_examples: ['reg query HKLM\Software', vssadmin list shadows]
