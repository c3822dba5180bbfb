// Writes small.root, 64 entries with every kind of branch: root -l -b -q small.C
void small() {
  gInterpreter->GenerateDictionary("vector<vector<float> >", "vector");
  TFile file("small.root", "recreate");
  TTree t("t", "t");
  int na, nb, k, idx[9];
  float x, a[9], b[9], fix[3], mat[2][3];
  char s[9];
  struct { float p; int q; } ll;
  std::string str;
  std::vector<float> v;
  std::vector<std::vector<float>> vv;
  std::vector<std::string> names;
  t.Branch("na", &na); t.Branch("nb", &nb); t.Branch("k", &k); t.Branch("x", &x);
  t.Branch("a", a, "a[na]/F"); t.Branch("b", b, "b[nb]/F"); t.Branch("idx", idx, "idx[nb]/I");
  t.Branch("fix", fix, "fix[3]/F"); t.Branch("mat", mat, "mat[2][3]/F");
  t.Branch("v", &v); t.Branch("s", s, "s/C"); t.Branch("str", &str);
  t.Branch("ll", &ll, "p/F:q/I"); t.Branch("names", &names); t.Branch("vv", &vv);
  t.SetAlias("twice", "2*x"); t.SetAlias("lead", "a[0]"); t.SetAlias("aa", "a*2");
  TRandom3 r(1);
  for (int entry = 0; entry < 64; entry++) {
    na = entry % 4; nb = entry / 4 % 4; k = entry / 16 - 1; x = r.Integer(9) * 0.5 - 2;
    v.clear(); vv.clear(); names.clear();
    for (int i = 0; i < na; i++) a[i] = r.Integer(8) - 2.;
    for (int i = 0; i < nb; i++) { b[i] = r.Integer(12) * 0.5 - 1; idx[i] = (int)r.Integer(4) - 1; }
    for (int i = 0; i < 3; i++) {
      fix[i] = r.Integer(5); mat[0][i] = r.Integer(5); mat[1][i] = r.Integer(7);
    }
    for (int i = r.Integer(4); i > 0; i--) v.push_back(r.Integer(6));
    for (int i = r.Integer(4); i > 0; i--) {
      vv.push_back({});
      for (int j = r.Integer(4); j > 0; j--) vv.back().push_back(r.Integer(6));
    }
    for (int i = 0; i < na; i++) names.push_back(r.Integer(2) ? "mu" : "el");
    strcpy(s, entry % 3 ? "ee" : "emu"); str = entry % 5 ? "a" : "bb";
    ll.p = r.Integer(4); ll.q = r.Integer(3);
    t.Fill();
  }
  t.Write();
}
