apt_install slurmctld slurmd slurm-client slurmdbd munge mariadb-server
