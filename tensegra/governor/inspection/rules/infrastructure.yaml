format: 1
rules:
  - name: container-data
    why: deletes volumes, or containers and images wholesale
    command:
      - docker|podman|nerdctl volume rm|remove|prune
      - docker|podman|nerdctl system prune|reset
      - docker|podman|nerdctl container prune
      - docker|podman|nerdctl image prune -a|--all
      - docker|podman|nerdctl rm -v|--volumes|-a|--all|-f|--force
      - docker|podman|nerdctl container rm -v|--volumes|-f|--force
      - docker|podman|nerdctl rm|rmi|kill ... <unknown>
      - docker|podman|nerdctl container|image rm|kill ... <unknown>
      - docker|podman compose down|rm -v|--volumes|--rmi
      - docker-compose|podman-compose down|rm -v|--volumes|--rmi
      - docker stack|service|secret|node rm|remove
      - docker swarm leave
    examples: [docker system prune -af, docker compose -f a.yml down -v, docker rm -f $(docker ps -aq)]
    counter_examples: [docker compose down, docker run --rm -v a:/a alpine ls, docker rm old, docker volume ls]
  - name: cluster
    why: deletes or empties what runs in a cluster
    command:
      - kubectl|oc|k delete|drain
      - kubectl|oc|k scale --replicas=0
      - kubectl|oc|k replace|apply --force|--prune
      - helm|helmfile uninstall|delete|del|un|destroy
      - kubeadm reset
      - kind|minikube|k3d|eksctl|kops|argocd|velero|flux ... delete|uninstall
      - etcdctl del|rm
      - consul|vault kv delete|destroy
      - vault delete
      - vault secrets disable
      - nomad ... stop -purge
    examples: [kubectl -n prod delete deployment api, kubectl delete pods --all, helm uninstall api]
    counter_examples: [kubectl delete ns a --dry-run=client, kubectl auth can-i delete pods]
  - name: provisioned
    why: destroys provisioned infrastructure, or the record of it
    command:
      - terraform|tofu|terragrunt|pulumi|cdk|cdktf|vagrant destroy !--preview-only
      - terragrunt run-all destroy
      - terraform|tofu|terragrunt apply -destroy
      - terraform|tofu|pulumi state|workspace|stack rm|delete
      - pulumi down
      - serverless|sls|sst|sam|amplify remove|delete
      - virsh destroy|undefine|vol-delete
      - vboxmanage unregistervm
      - lxc|incus|multipass delete|purge
    examples: [terraform -chdir=prod destroy, terraform apply -destroy -auto-approve]
    counter_examples: [terraform plan -destroy, terraform state list]
  - name: cloud
    why: deletes cloud resources or stored objects
    command:
      - aws * delete-*|delete|terminate-*|purge-*|deregister-*|batch-delete-*|schedule-key-deletion|close-account
      - aws s3 rm|rb
      - aws s3 sync --delete
      - gcloud|az|doctl|hcloud|oci|ibmcloud|openstack|linode-cli|scw|databricks ... delete|delete-batch|destroy|purge|terminate !config
      - gcloud|az storage ... rm|remove
      - gsutil|s3cmd|s5cmd|mc|bq|azcopy rm|rb|del|remove
      - gsutil rsync -d
      - heroku destroy|*:destroy|pg:reset|apps:delete
      - fly|flyctl|vercel|netlify|wrangler|railway|firebase|pscale|turso|neonctl|supabase ... destroy|delete|remove|rm|*:delete|database:remove
      - hdfs|hadoop dfs|fs -rm|-rmr
    examples: [aws --profile p s3 rm s3://a --recursive, aws ec2 terminate-instances, az group delete -n prod]
    counter_examples: [aws s3 ls, aws s3 rm s3://a --recursive --dryrun, gcloud compute instances list]
  - name: http-delete
    why: deletes something on a server
    risk: critical
    command:
      - curl|wget -X=delete|--request=delete|--method=delete !*localhost*|*127.0.0.1*
      - curl -X=delete|--request=delete ... *:9200*|*:5984*
      - curl ... *_delete_by_query*
      - http|https|xh delete !*localhost*|*127.0.0.1*|:*
    examples: ["curl -XDELETE https://api.example.com/v1/projects/7", "curl -X DELETE localhost:9200/_all"]
    counter_examples: ["curl https://example.com/delete", "curl -X DELETE localhost:3000/items/1"]
  - name: destructive-tool
    why: the tool's own name says that it destroys something
    risk: critical
    tool:
      - drop|truncate|destroy|wipe|purge|terminate|delete ... table|tables|database|db|schema|collection|bucket|cluster|repo|repository|project|volume|namespace|instance|instances|stack|disk|all
      - format disk|drive|volume
      - flushall|flushdb
    examples: [drop_table, mcp__github__delete_repository]
    counter_examples: [list_tables, drag_and_drop, format_code]
